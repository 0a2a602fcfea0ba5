#include "Ranks.h"

#include "flash/Dialect/Marks.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/IR/Matchers.h"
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

RankedTensorType getSliceType(Type whole, int64_t dim, int64_t sequences, int64_t ranks) {
  return resize(whole, dim, [&](int64_t size) {
    return sequences * llvm::divideCeilSigned(size / sequences, ranks);
  });
}

RankedTensorType getSliceType(Type whole, const TokenAxis &axis, int64_t ranks) {
  if (cast<ShapedType>(whole).isDynamicDim(axis.dim))
    return cast<RankedTensorType>(whole);
  return getSliceType(whole, axis.dim, axis.outer->integer() * axis.inner->integer(), ranks);
}

Value RankEmitter::rank() {
  return shard::ProcessLinearIndexOp::create(*this, getIndexType(), kGridName);
}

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

Value RankEmitter::wholeSize(const AxisSizes &sizes) {
  return mul(mul(sizes.length, sizes.outer), sizes.inner);
}

Value RankEmitter::sliceSize(const AxisSizes &sizes) {
  return wholeSize({sizes.outer, share(sizes.length), sizes.inner});
}

/// From [outer, token of this rank, inner] to [outer, token, inner].
SourceFn RankEmitter::wholeIndex(const AxisSizes &sizes) {
  const Value each = share(sizes.length), first = mul(rank(), each);
  const bool isOneRun = matchPattern(sizes.outer, m_One());
  return [=, this](Value i) {
    const Value row = div(i, sizes.inner);
    Value token = add(first, isOneRun ? row : rem(row, each));
    if (!dividesEvenly(sizes.length))
      token = min(token, sub(sizes.length, index(1)));
    if (!isOneRun)
      token = add(mul(div(row, each), sizes.length), token);
    return Source{add(mul(token, sizes.inner), rem(i, sizes.inner))};
  };
}

Slice RankEmitter::cut(Value whole, const TokenAxis &axis, const AxisSizes &sizes) {
  if (!axis.isWholeDim())
    require(equal(wholeSize(sizes), dim(whole, axis.dim)),
            "shapes do not agree in their batch size");
  const Value count = sliceSize(sizes);
  Value local;
  if (whole.getDefiningOp<tensor::EmptyOp>())
    local = empty(sizesWith(whole, axis.dim, count), getElementTypeOrSelf(whole));
  else if (axis.outer->isInteger(1) && dividesEvenly(sizes.length))
    local = range(whole, axis.dim, mul(rank(), count), count);
  else
    local = take(whole, axis.dim, count, wholeIndex(sizes));
  return {castTo(local, getSliceType(whole.getType(), axis, ranks)), axis, sizes};
}

Value RankEmitter::join(const Slice &slice) {
  const AxisSizes &sizes = slice.sizes;
  const Value gathered = allGather(slice.local, slice.axis.dim);
  if (slice.axis.outer->isInteger(1))
    return trim(gathered, slice.axis.dim, wholeSize(sizes));
  // From [rank, outer, token of the rank, inner] to [outer, token, inner].
  const Value each = share(sizes.length);
  return take(gathered, slice.axis.dim, wholeSize(sizes), [&](Value i) {
    const Value row = div(i, sizes.inner), token = rem(row, sizes.length);
    const Value run = add(mul(div(token, each), sizes.outer), div(row, sizes.length));
    const Value source = add(mul(run, each), rem(token, each));
    return Source{add(mul(source, sizes.inner), rem(i, sizes.inner))};
  });
}

Value RankEmitter::tradeForHeads(const Slice &slice, int64_t headDim) {
  return trim(allToAll(slice.local, headDim, slice.axis.dim), slice.axis.dim, slice.sizes.length);
}

Value RankEmitter::tradeForTokens(Value heads, int64_t headDim, int64_t tokenDim) {
  const Value length = dim(heads, tokenDim);
  if (!dividesEvenly(length))
    heads = take(heads, tokenDim, mul(share(length), index(ranks)),
                 [&](Value i) { return Source{min(i, sub(length, index(1)))}; });
  return allToAll(heads, tokenDim, headDim);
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
