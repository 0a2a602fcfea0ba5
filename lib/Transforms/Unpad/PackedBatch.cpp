#include "PackedBatch.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash::unpad {

Value castTo(Emitter &emit, Value tensor, Type type) {
  return tensor.getType() == type ? tensor : tensor::CastOp::create(emit, type, tensor);
}

SmallVector<ReassociationIndices> joinWithNext(int rank, int dim) {
  SmallVector<ReassociationIndices> groups(rank - 1);
  for (int member : llvm::seq(rank))
    groups[member > dim ? member - 1 : member].push_back(member);
  return groups;
}

//===----------------------------------------------------------------------===//
// Tables
//===----------------------------------------------------------------------===//

PackedBatch::PackedBatch(Emitter &emit, const Batch &batch) : batch(batch), valid(batch.valid) {
  size = tensor::getMixedSize(emit, emit.getLoc(), valid, 0);
  length = tensor::getMixedSize(emit, emit.getLoc(), valid, 1);
  if (cast<ShapedType>(valid.getType()).getDimSize(0) != batch.size) {
    size = emit.getIndexAttr(batch.size);
    valid = emit.generic({{valid, {Access::kBroadcast, 1}}},
                         Access::identity(emit.empty({size, length}, emit.getI1Type())),
                         [](ValueRange in) { return in[0]; });
  }
  index = IndexTokensOp::create(emit, selectKept(emit));
  tokenCount = emit.dim(index.getTokens(), 0);
}

Value PackedBatch::selectKept(Emitter &emit) {
  const auto newMask = [&] {
    return Access::identity(emit.empty({size, length}, emit.getI1Type()));
  };
  Value kept = valid;
  if (batch.keepsEmptySequences) {
    const Access none{emit.filled({size}, emit.zero(emit.getI1Type())), {0}};
    const Value hasTokens = emit.generic({Access::identity(valid)}, none,
                                         [&](ValueRange in) { return emit.either(in[0], in[1]); });
    // Both are true at a real token, and both false throughout an empty sequence.
    kept = emit.generic({Access::identity(valid), {hasTokens, {0}}}, newMask(),
                        [&](ValueRange in) { return emit.equal(in[0], in[1]); });
  }
  if (batch.keepsEnds())
    kept = emit.generic({Access::identity(kept)}, newMask(), [&](ValueRange in) -> Value {
      const Value s = emit.loopIndex(1);
      const Value isFirst = emit.less(s, emit.index(batch.keptFirst));
      const Value isLast = emit.atMost(emit.index(length), emit.add(s, emit.index(batch.keptLast)));
      return arith::OrIOp::create(emit, in[0], arith::OrIOp::create(emit, isFirst, isLast));
    });
  if (!batch.keepsHoles)
    return kept;

  // The least or greatest kept position of each sequence.
  const auto findEnd = [&](Value ifNone, bool isLeast) {
    const Access end{emit.filled({size}, ifNone), {0}};
    return emit.generic({Access::identity(kept)}, end, [&](ValueRange in) {
      const Value s = emit.select(in[0], emit.loopIndex(1), ifNone);
      return isLeast ? emit.min(s, in[1]) : emit.max(s, in[1]);
    });
  };
  const Value first = findEnd(emit.index(length), true), last = findEnd(emit.index(-1), false);
  return emit.generic({{first, {0}}, {last, {0}}}, newMask(), [&](ValueRange in) {
    const Value s = emit.loopIndex(1);
    return emit.all({emit.atMost(in[0], s), emit.atMost(s, in[1])});
  });
}

Value PackedBatch::getRealSlots(Emitter &emit) {
  if (!batch.keepsPadding())
    return index.getSlots();
  if (!realSlots)
    realSlots = emit.generic(
        {Access::identity(valid), Access::identity(index.getSlots())},
        Access::identity(emit.empty({size, length}, emit.getI32Type())), [&](ValueRange in) {
          return emit.select(in[0], in[1], emit.convert(emit.index(-1), in[1].getType()));
        });
  return realSlots;
}

Value PackedBatch::coordinate(Emitter &emit, Value t, Coordinate which) {
  return emit.loadIndex(index.getTokens(), {t, emit.index(int64_t(which))});
}

Value PackedBatch::oldPosition(Emitter &emit, Value b, Value n) {
  const Value t = emit.add(emit.loadIndex(getStarts(), b), n);
  const Value end = emit.loadIndex(getStarts(), emit.add(b, emit.index(1)));
  return emit.ifElse(
      emit.less(t, end), [&] { return coordinate(emit, t, Position); }, emit.index(0));
}

Value PackedBatch::getOldPositions(Emitter &emit) {
  if (!oldPositions)
    oldPositions = emit.generic(
        {}, Access::identity(emit.empty({size, getLongest()}, emit.getIndexType())),
        [&](ValueRange) { return oldPosition(emit, emit.loopIndex(0), emit.loopIndex(1)); });
  return oldPositions;
}

//===----------------------------------------------------------------------===//
// Moves
//===----------------------------------------------------------------------===//

/// The dense ops would have failed on a tensor that does not match the mask, and a gather might
/// not.
void PackedBatch::requireSize(Emitter &emit, Value tensor, int dim, Value expected) {
  emit.require(emit.equal(emit.dim(tensor, dim), expected),
               "a tensor and its padding mask differ in size");
}

/// The batch and sequence axes, once they are apart.
static std::pair<int, int> splitAxes(const Placement &placement) {
  if (!placement.isMerged())
    return {placement.batchDim, placement.sequenceDim};
  return {placement.batchDim + placement.sequenceFirst,
          placement.batchDim + !placement.sequenceFirst};
}

Value PackedBatch::splitTokens(Emitter &emit, Value dense, const Placement &placement) {
  if (!placement.isMerged()) {
    requireSize(emit, dense, placement.batchDim, emit.index(size));
    requireSize(emit, dense, placement.sequenceDim, emit.index(length));
    return dense;
  }
  const int dim = placement.batchDim;
  requireSize(emit, dense, dim, emit.mul(emit.index(size), emit.index(length)));
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, emit.getLoc(), dense);
  sizes.insert(sizes.begin() + dim, size);
  const auto [batchAxis, sequenceAxis] = splitAxes(placement);
  sizes[batchAxis] = size;
  sizes[sequenceAxis] = length;

  const auto type =
      RankedTensorType::get(decomposeMixedValues(sizes).first, getElementTypeOrSelf(dense));
  const SmallVector<ReassociationIndices> groups = joinWithNext(type.getRank(), dim);
  dense = castTo(emit, dense, tensor::CollapseShapeOp::inferCollapsedType(type, groups));
  return tensor::ExpandShapeOp::create(emit, type, dense, groups, sizes);
}

SmallVector<OpFoldResult> PackedBatch::getSizes(Emitter &emit, Value dense,
                                                const Placement &placement) {
  SmallVector<OpFoldResult> sizes{tokenCount};
  for (const int dim : llvm::seq(cast<ShapedType>(dense.getType()).getRank())) {
    if (placement.holdsTokens(dim))
      continue;
    const int64_t known = placement.rest[sizes.size() - 1];
    sizes.push_back(ShapedType::isStatic(known)
                        ? OpFoldResult(emit.getIndexAttr(known))
                        : tensor::DimOp::create(emit, dense, dim).getResult());
  }
  return sizes;
}

Value PackedBatch::empty(Emitter &emit, Value dense, const Placement &placement) {
  return emit.empty(getSizes(emit, dense, placement), getElementTypeOrSelf(dense));
}

void PackedBatch::define(Value dense, const Placement &placement, Value packed) {
  packedForms[dense].emplace_back(placement, packed);
}

/// The one value of all elements, or null.
static Value findUniform(Emitter &emit, Value dense) {
  if (auto fill = dense.getDefiningOp<linalg::FillOp>())
    return fill.value();
  if (SplatElementsAttr splat; matchPattern(dense, m_Constant(&splat)))
    return arith::ConstantOp::create(emit, splat.getSplatValue<TypedAttr>());
  return nullptr;
}

Value PackedBatch::pack(Emitter &emit, Value dense, const Placement &placement) {
  for (const auto &[known, packed] : packedForms[dense])
    if (known == placement)
      return packed;

  if (dense.getDefiningOp<tensor::EmptyOp>())
    return empty(emit, dense, placement);
  if (Value uniform = findUniform(emit, dense))
    return linalg::FillOp::create(emit, uniform, empty(emit, dense, placement)).getResult(0);
  const auto [batchAxis, sequenceAxis] = splitAxes(placement);
  Value packed = UnpadOp::create(emit, splitTokens(emit, dense, placement), index.getTokens(),
                                 batchAxis, sequenceAxis);
  packed = castTo(emit, packed, placement.packedType(getElementTypeOrSelf(dense)));
  define(dense, placement, packed);
  return packed;
}

Value PackedBatch::spread(Emitter &emit, Value table, int dim, Coordinate which) {
  Value &result = spreadTables[{table, dim, which}];
  if (result)
    return result;
  requireSize(emit, table, dim, emit.index(which == Sequence ? size : length));
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, emit.getLoc(), table);
  sizes.erase(sizes.begin() + dim);
  sizes.insert(sizes.begin(), tokenCount);

  const Access packed = Access::identity(emit.empty(sizes, getElementTypeOrSelf(table)));
  return result = emit.generic({}, packed, [&](ValueRange) {
    SmallVector<Value> at;
    for (int loop : llvm::drop_begin(packed.loops))
      at.push_back(emit.loopIndex(loop));
    at.insert(at.begin() + dim, coordinate(emit, emit.loopIndex(0), which));
    return emit.load(table, at);
  });
}

Value PackedBatch::pad(Emitter &emit, Value packed, const Placement &placement, Type type,
                       bool withKept) {
  const auto [batchAxis, sequenceAxis] = splitAxes(placement);
  const Value slots = withKept ? index.getSlots() : getRealSlots(emit);
  Value dense = PadOp::create(emit, packed, slots, batchAxis, sequenceAxis);
  if (placement.isMerged())
    dense = tensor::CollapseShapeOp::create(
        emit, dense, joinWithNext(placement.rest.size() + 2, placement.batchDim));
  return castTo(emit, dense, type);
}

} // namespace mlir::flash::unpad
