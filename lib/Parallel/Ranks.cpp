#include "Ranks.h"

#include "flash/Parallel/Passes.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash::parallel {

/// The grid has one axis.
static constexpr shard::GridAxis kAllRanks[] = {0};

RankedTensorType withSize(Type tensor, int64_t dim, int64_t size) {
  auto type = cast<RankedTensorType>(tensor);
  SmallVector<int64_t> shape(type.getShape());
  shape[dim] = size;
  return type.clone(shape);
}

/// Changes one size, if it is static.
static RankedTensorType resize(Type tensor, int64_t dim, function_ref<int64_t(int64_t)> change) {
  const int64_t size = cast<ShapedType>(tensor).getDimSize(dim);
  return withSize(tensor, dim, ShapedType::isStatic(size) ? change(size) : size);
}

RankedTensorType getSliceType(Type whole, TokenAxis axis, int64_t ranks) {
  return resize(whole, axis.dim, [&](int64_t size) {
    return axis.sequences * llvm::divideCeilSigned(size / axis.sequences, ranks);
  });
}

Value RankEmitter::rank() {
  return shard::ProcessLinearIndexOp::create(*this, getIndexType(), kGridName);
}

Value RankEmitter::min(Value a, Value b) { return createOrFold<arith::MinSIOp>(a, b); }

//===----------------------------------------------------------------------===//
// Along one dimension
//===----------------------------------------------------------------------===//

SmallVector<OpFoldResult> RankEmitter::sizesWith(Value tensor, int64_t dim, Value size) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(*this, getLoc(), tensor);
  sizes[dim] = getAsOpFoldResult(size);
  return sizes;
}

Value RankEmitter::take(Value tensor, int64_t dim, Value count, const SourceFn &sourceOf) {
  const Type element = getElementTypeOrSelf(tensor);
  const Access taken = Access::identity(empty(sizesWith(tensor, dim, count), element));
  return generic({}, taken, [&](ValueRange) {
    auto indices = llvm::map_to_vector(taken.loops, [&](int loop) { return loopIndex(loop); });
    const Source source = sourceOf(indices[dim]);
    indices[dim] = source.index;
    const Value found = load(tensor, indices);
    return source.isReal ? select(source.isReal, found, zero(element)) : found;
  });
}

Value RankEmitter::sum(Value tensor, int64_t dim, Value count, function_ref<Terms(Value)> termsOf) {
  const Type element = getElementTypeOrSelf(tensor);
  const Access sums = Access::identity(empty(sizesWith(tensor, dim, count), element));
  return generic({}, sums, [&](ValueRange) {
    auto indices = llvm::map_to_vector(sums.loops, [&](int loop) { return loopIndex(loop); });
    const Terms terms = termsOf(indices[dim]);
    const Carried total =
        fold(sub(terms.end, terms.first), f32(0), [&](Value n, ValueRange before) {
          indices[dim] = terms.indexOf(add(terms.first, n));
          return Carried{add(before[0], toF32(load(tensor, indices)))};
        });
    return convert(total[0], element);
  });
}

Value RankEmitter::range(Value tensor, int64_t dim, Value first, Value count) {
  const SmallVector<OpFoldResult> sizes = sizesWith(tensor, dim, count);
  const SmallVector<OpFoldResult> ones(sizes.size(), getIndexAttr(1));
  SmallVector<OpFoldResult> offsets(sizes.size(), getIndexAttr(0));
  offsets[dim] = getAsOpFoldResult(first);
  return createOrFold<tensor::ExtractSliceOp>(tensor, offsets, sizes, ones);
}

Value RankEmitter::trim(Value tensor, int64_t dim, Value count) {
  return range(tensor, dim, index(0), count);
}

Value RankEmitter::castTo(Value tensor, Type type) {
  return tensor.getType() == type ? tensor : tensor::CastOp::create(*this, type, tensor);
}

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

bool RankEmitter::dividesEvenly(Value length) const {
  const std::optional<int64_t> known = getConstantIntValue(length);
  return known && *known % ranks == 0;
}

Value RankEmitter::share(Value length) { return div(add(length, index(ranks - 1)), index(ranks)); }

SourceFn RankEmitter::wholeIndex(TokenAxis axis, Value length) {
  const Value each = share(length), first = mul(rank(), each);
  return [=, this](Value i) {
    Value token = add(first, axis.sequences == 1 ? i : rem(i, each));
    if (!dividesEvenly(length))
      token = min(token, sub(length, index(1)));
    return Source{axis.sequences == 1 ? token : add(mul(div(i, each), length), token)};
  };
}

Slice RankEmitter::cut(Value whole, TokenAxis axis) {
  const Value size = dim(whole, axis.dim), sequences = index(axis.sequences);
  const Value length = div(size, sequences), count = mul(share(length), sequences);
  require(equal(mul(length, sequences), size), "shapes do not agree in their batch size");
  Value local;
  if (whole.getDefiningOp<tensor::EmptyOp>())
    local = empty(sizesWith(whole, axis.dim, count), getElementTypeOrSelf(whole));
  else if (axis.sequences == 1 && dividesEvenly(length))
    local = range(whole, axis.dim, mul(rank(), count), count);
  else
    local = take(whole, axis.dim, count, wholeIndex(axis, length));
  return {castTo(local, getSliceType(whole.getType(), axis, ranks)), axis, length};
}

Value RankEmitter::join(const Slice &slice) {
  const Value gathered = allGather(slice.local, slice.axis.dim);
  if (slice.axis.sequences == 1)
    return trim(gathered, slice.axis.dim, slice.length);
  // From [rank, sequence, token of the rank] to [sequence, token].
  const Value each = share(slice.length), sequences = index(slice.axis.sequences);
  return take(gathered, slice.axis.dim, mul(sequences, slice.length), [&](Value i) {
    const Value token = rem(i, slice.length);
    const Value run = add(mul(div(token, each), sequences), div(i, slice.length));
    return Source{add(mul(run, each), rem(token, each))};
  });
}

Value RankEmitter::tradeForHeads(const Slice &slice, int64_t headDim) {
  return trim(allToAll(slice.local, headDim, slice.axis.dim), slice.axis.dim, slice.length);
}

Slice RankEmitter::tradeForTokens(Value heads, int64_t headDim, int64_t tokenDim) {
  const Value length = dim(heads, tokenDim);
  if (!dividesEvenly(length))
    heads = take(heads, tokenDim, mul(share(length), index(ranks)),
                 [&](Value i) { return Source{min(i, sub(length, index(1)))}; });
  return {allToAll(heads, tokenDim, headDim), {tokenDim}, length};
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

Value RankEmitter::allToAll(Value tensor, int64_t splitDim, int64_t joinDim) {
  const Type piece = resize(tensor.getType(), splitDim, [&](int64_t size) { return size / ranks; });
  const Type type = resize(piece, joinDim, [&](int64_t size) { return size * ranks; });
  return shard::AllToAllOp::create(*this, type, kGridName, kAllRanks, tensor, APInt(64, splitDim),
                                   APInt(64, joinDim));
}

Value RankEmitter::allGather(Value tensor, int64_t dim) {
  const Type type = resize(tensor.getType(), dim, [&](int64_t size) { return size * ranks; });
  return shard::AllGatherOp::create(*this, type, kGridName, kAllRanks, tensor, APInt(64, dim));
}

Value RankEmitter::allSum(Value tensor) {
  return shard::AllReduceOp::create(*this, tensor, kGridName, kAllRanks, shard::ReductionKind::Sum);
}

} // namespace mlir::flash::parallel
