// One token axis takes the place of the batch and sequence axes, and comes first:
//
//   y[b, h, s, d] = x[b, h, s, d] * cos[s, d]     ==>     y[t, h, d] = x[t, h, d] * cos'[t, d]
//   y[b, s, n]   += x[b, s, k] * w[b, k, n]       ==>     y[t, n]   += x[t, k] * w'[k, n]
//
// where cos' is cos at each token's position, and w is a broadcast of w'.
#include "Pack.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash::unpad {

using Role = Tokenwise::Role;

static Value packOperand(Emitter &emit, const Tokenwise::Operand &operand, PackedBatch &batch) {
  switch (operand.role) {
  case Role::Tokens:
    return batch.pack(emit, operand.value, operand.placement);
  case Role::PerSequence:
    return batch.spread(emit, operand.value, operand.dim, PackedBatch::Sequence);
  case Role::PerPosition:
    return batch.spread(emit, operand.value, operand.dim, PackedBatch::Position);
  case Role::Shared:
    return operand.value;
  case Role::Unread:
    return batch.empty(emit, operand.placement, getElementTypeOrSelf(operand.value));
  }
  llvm_unreachable("unknown role");
}

/// What a loop over sequences, positions or both counted at the current token.
static Value oldIndex(Emitter &emit, int loop, const Tokenwise &how, PackedBatch &batch) {
  const auto coordinate = [&](PackedBatch::Coordinate which) {
    return batch.coordinate(emit, emit.loopIndex(0), which);
  };
  if (how.batchLoop != how.sequenceLoop)
    return coordinate(loop == how.batchLoop ? PackedBatch::Sequence : PackedBatch::Position);
  const Value b = coordinate(PackedBatch::Sequence), s = coordinate(PackedBatch::Position);
  return how.results.front().sequenceFirst
             ? emit.add(emit.mul(s, emit.index(batch.getSize())), b)
             : emit.add(emit.mul(b, emit.index(batch.getLength())), s);
}

static Operation *packLinalg(Emitter &emit, linalg::LinalgOp op, const Tokenwise &how,
                             ValueRange operands, PackedBatch &batch) {
  const AffineExpr token = emit.getAffineDimExpr(0);
  SmallVector<utils::IteratorType> iterators{utils::IteratorType::parallel};
  SmallVector<AffineExpr> loops;
  for (utils::IteratorType iterator : op.getIteratorTypesArray()) {
    const bool isToken = llvm::is_contained({how.batchLoop, how.sequenceLoop}, int(loops.size()));
    loops.push_back(isToken ? token : emit.getAffineDimExpr(iterators.size()));
    if (!isToken)
      iterators.push_back(iterator);
  }
  SmallVector<AffineMap> maps;
  for (const Tokenwise::Operand &operand : how.operands) {
    SmallVector<AffineExpr> indices(operand.role == Role::Shared ? 0 : 1, token);
    for (AffineExpr index : operand.map.getResults())
      if (AffineExpr renamed = index.replaceDims(loops); renamed != token)
        indices.push_back(renamed);
    maps.push_back(AffineMap::get(iterators.size(), 0, indices, emit.getContext()));
  }

  const ValueRange inputs = operands.take_front(op.getNumDpsInputs());
  const ValueRange inits = operands.drop_front(inputs.size());
  if (isa<linalg::FillOp>(op) ||
      (!isa<linalg::GenericOp>(op) && !op.hasIndexSemantics() && maps == op.getIndexingMapsArray()))
    return clone(emit, op.getOperation(), TypeRange(inits), operands);

  auto packed = linalg::GenericOp::create(emit, TypeRange(inits), inputs, inits, maps, iterators);
  IRMapping mapping;
  op->getRegion(0).cloneInto(&packed.getRegion(), mapping);
  // The body of a linalg.map or linalg.transpose may lack arguments for what it does not read.
  for (Value operand : operands.drop_front(packed.getBody()->getNumArguments()))
    packed.getBody()->addArgument(getElementTypeOrSelf(operand), op.getLoc());

  SmallVector<linalg::IndexOp> indices;
  packed.walk([&](linalg::IndexOp index) { indices.push_back(index); });
  const OpBuilder::InsertionGuard guard(emit);
  for (linalg::IndexOp index : indices) {
    const auto loop = cast<AffineDimExpr>(loops[index.getDim()]);
    emit.setInsertionPoint(index);
    index.replaceAllUsesWith(loop == token ? oldIndex(emit, index.getDim(), how, batch)
                                           : emit.loopIndex(loop.getPosition()));
    index.erase();
  }
  return packed;
}

/// Changes the shape of each token.
static Value reshapeTokens(Emitter &emit, Value packed, RankedTensorType to) {
  const auto from = cast<RankedTensorType>(packed.getType());
  if (from == to)
    return packed;
  const auto flatten = [](int64_t rank) {
    return SmallVector<ReassociationIndices>{{0}, llvm::to_vector<2>(llvm::seq<int64_t>(1, rank))};
  };
  const auto flat =
      from.clone({ShapedType::kDynamic, llvm::product_of(from.getShape().drop_front())});
  if (from.getRank() == 1)
    packed = tensor::ExpandShapeOp::create(emit, flat, packed, joinWithNext(2, 0));
  else if (from.getRank() > 2)
    packed = tensor::CollapseShapeOp::create(emit, packed, flatten(from.getRank()));

  if (to.getRank() == 1)
    return tensor::CollapseShapeOp::create(emit, packed, joinWithNext(2, 0));
  if (to.getRank() > 2)
    return tensor::ExpandShapeOp::create(emit, to, packed, flatten(to.getRank()));
  return packed;
}

/// The range of an extract_slice or insert_slice, in the packed form of the whole tensor.
static SmallVector<Range> packRange(Emitter &emit, OffsetSizeAndStrideOpInterface slice,
                                    const llvm::SmallBitVector &dropped, const Placement &whole,
                                    ArrayRef<int64_t> sizes, PackedBatch &batch) {
  SmallVector<Range> ranges{{emit.getIndexAttr(0), batch.getTokenCount(), emit.getIndexAttr(1)}};
  for (auto [dim, offset, stride] :
       llvm::enumerate(slice.getMixedOffsets(), slice.getMixedStrides()))
    if (!whole.holdsTokens(dim))
      ranges.push_back(
          {offset, emit.getIndexAttr(dropped[dim] ? 1 : sizes.consume_front()), stride});
  return ranges;
}

SmallVector<Value> packTokenwise(Emitter &emit, Operation *op, const Tokenwise &how,
                                 PackedBatch &batch) {
  const SmallVector<Value> in = llvm::map_to_vector(
      how.operands, [&](const Tokenwise::Operand &x) { return packOperand(emit, x, batch); });
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return packLinalg(emit, structured, how, in, batch)->getResults();

  const Placement &source = how.operands.front().placement, &result = how.results.front();
  const RankedTensorType type = result.packedType(getElementTypeOrSelf(op->getResult(0)));
  return {TypeSwitch<Operation *, Value>(op)
              .Case([&](tensor::ExtractSliceOp slice) {
                const auto [offsets, sizes, strides] = getOffsetsSizesAndStrides(
                    packRange(emit, slice, slice.getDroppedDims(), source, result.rest, batch));
                return tensor::ExtractSliceOp::create(emit, type, in[0], offsets, sizes, strides);
              })
              .Case([&](tensor::InsertSliceOp slice) {
                return tensor::InsertSliceOp::create(
                    emit, in[0], in[1],
                    packRange(emit, slice, slice.getDroppedDims(), result, source.rest, batch));
              })
              .Case([&](tensor::ConcatOp concat) {
                return tensor::ConcatOp::create(emit, type, result.packedDim(concat.getDim()), in);
              })
              .Case([&](linalg::SoftmaxOp softmax) {
                return linalg::SoftmaxOp::create(emit, TypeRange(type), in[0], in[1],
                                                 result.packedDim(softmax.getDimension()))
                    ->getResult(0);
              })
              .Default([&](Operation *) { return reshapeTokens(emit, in[0], type); })};
}

} // namespace mlir::flash::unpad
