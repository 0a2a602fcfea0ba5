// One token axis takes the place of the batch and sequence axes, and comes first:
//
//   y[b, h, s, d] = x[b, h, s, d] * cos[s, d]     ==>     y[t, h, d] = x[t, h, d] * cos'[t, d]
//   y[b, s, n]   += x[b, s, k] * w[b, k, n]       ==>     y[t, n]   += x[t, k] * w'[k, n]
//
// where cos' is cos at each token's position, and w is a broadcast of w'.
#include "Pack.h"

#include "flash/Dialect/DataOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash::unpad {

using Role = PackedTokenwise::Role;

static Value packOperand(Emitter &emit, const PackedTokenwise::Operand &operand,
                         PackedBatch &batch) {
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
    return batch.empty(emit, operand.value, operand.placement);
  }
  llvm_unreachable("unknown role");
}

/// What a loop over sequences, positions or both counted at the current token.
static Value oldIndex(Emitter &emit, int loop, const PackedTokenwise &how, PackedBatch &batch) {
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

static Operation *packLinalg(Emitter &emit, linalg::LinalgOp op, const PackedTokenwise &how,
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
  for (const PackedTokenwise::Operand &operand : how.operands) {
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

  const OpBuilder::InsertionGuard guard(emit);
  for (linalg::IndexOp index : getIndexOps(packed)) {
    const auto loop = cast<AffineDimExpr>(loops[index.getDim()]);
    emit.setInsertionPoint(index);
    index.replaceAllUsesWith(loop == token ? oldIndex(emit, index.getDim(), how, batch)
                                           : emit.loopIndex(loop.getPosition()));
    index.erase();
  }
  return packed;
}

/// Changes the shape of each token, by way of [T, elements of a token].
static Value reshapeTokens(Emitter &emit, Value packed, RankedTensorType to,
                           ArrayRef<OpFoldResult> sizes) {
  const auto from = cast<RankedTensorType>(packed.getType());
  if (from == to && to.getNumDynamicDims() <= 2)
    return packed;
  const auto flatten = [](int64_t rank) {
    return SmallVector<ReassociationIndices>{{0}, llvm::to_vector<2>(llvm::seq<int64_t>(1, rank))};
  };
  const auto column = from.clone({ShapedType::kDynamic, 1});
  if (from.getRank() == 1)
    packed = tensor::ExpandShapeOp::create(emit, column, packed, joinWithNext(2, 0));
  else if (from.getRank() > 2)
    packed = tensor::CollapseShapeOp::create(emit, packed, flatten(from.getRank()));

  if (to.getRank() == 1)
    return tensor::CollapseShapeOp::create(emit, castTo(emit, packed, column), joinWithNext(2, 0));
  const SmallVector<ReassociationIndices> groups = flatten(to.getRank());
  packed = castTo(emit, packed, tensor::CollapseShapeOp::inferCollapsedType(to, groups));
  return to.getRank() == 2 ? packed
                           : tensor::ExpandShapeOp::create(emit, to, packed, groups, sizes);
}

/// The range of an extract_slice or insert_slice, in the packed form of the whole tensor. `sizes`
/// are those of the packed part.
static SmallVector<Range> packRange(Emitter &emit, OffsetSizeAndStrideOpInterface slice,
                                    const llvm::SmallBitVector &dropped, const Placement &whole,
                                    ArrayRef<OpFoldResult> sizes) {
  const OpFoldResult one = emit.getIndexAttr(1);
  SmallVector<Range> ranges{{emit.getIndexAttr(0), sizes.consume_front(), one}};
  for (auto [dim, offset, stride] :
       llvm::enumerate(slice.getMixedOffsets(), slice.getMixedStrides()))
    if (!whole.holdsTokens(dim))
      ranges.push_back({offset, dropped[dim] ? one : sizes.consume_front(), stride});
  return ranges;
}

/// For an op on whole tensors of one shape, such as arith.addf.
static Operation *packElementwise(Emitter &emit, Operation *op, const Placement &placement,
                                  SmallVector<Value> operands) {
  const auto packedType = [&](Type type) -> Type {
    return placement.packedType(getElementTypeOrSelf(type));
  };
  for (Value &operand : operands)
    if (isa<TensorType>(operand.getType()))
      operand = castTo(emit, operand, packedType(operand.getType()));
  return clone(emit, op, llvm::map_to_vector(op->getResultTypes(), packedType), operands);
}

SmallVector<Value> packTokenwise(Emitter &emit, Operation *op, const PackedTokenwise &how,
                                 PackedBatch &batch) {
  const SmallVector<Value> in = llvm::map_to_vector(
      how.operands, [&](const PackedTokenwise::Operand &x) { return packOperand(emit, x, batch); });
  const Placement &source = how.operands.front().placement, &result = how.results.front();
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return packLinalg(emit, structured, how, in, batch)->getResults();
  if (OpTrait::hasElementwiseMappableTraits(op))
    return packElementwise(emit, op, result, in)->getResults();

  const RankedTensorType type = result.packedType(getElementTypeOrSelf(op->getResult(0)));
  const auto resultSizes = [&] { return batch.getSizes(emit, op->getResult(0), result); };
  const Value packed =
      TypeSwitch<Operation *, Value>(op)
          .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp>(
              [&](Operation *) { return reshapeTokens(emit, in[0], type, resultSizes()); })
          .Case([&](tensor::CastOp) { return in[0]; })
          .Case([&](tensor::ExtractSliceOp slice) {
            const auto [offsets, sizes, strides] = getOffsetsSizesAndStrides(
                packRange(emit, slice, slice.getDroppedDims(), source, resultSizes()));
            return tensor::ExtractSliceOp::create(emit, type, in[0], offsets, sizes, strides);
          })
          .Case([&](tensor::InsertSliceOp slice) {
            const SmallVector<OpFoldResult> sizes = batch.getSizes(emit, slice.getSource(), source);
            return tensor::InsertSliceOp::create(
                emit, in[0], in[1], packRange(emit, slice, slice.getDroppedDims(), result, sizes));
          })
          .Case([&](tensor::ConcatOp concat) {
            return tensor::ConcatOp::create(emit, type, result.packedDim(concat.getDim()), in);
          })
          .Case([&](linalg::SoftmaxOp softmax) {
            return linalg::SoftmaxOp::create(emit, in[1].getType(), in[0], in[1],
                                             result.packedDim(softmax.getDimension()))
                ->getResult(0);
          })
          .Case([&](RepeatKvOp repeat) {
            return RepeatKvOp::create(emit, in[0], result.packedDim(repeat.getAxis()),
                                      repeat.getTimes());
          })
          .DefaultUnreachable("the token analysis follows an op that cannot be packed");
  return {castTo(emit, packed, type)};
}

} // namespace mlir::flash::unpad
