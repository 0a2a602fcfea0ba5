// How tokens are divided among ranks, and the ops that move them.
#ifndef FLASH_TRANSFORMS_SEQUENCEPARALLEL_RANKS_H
#define FLASH_TRANSFORMS_SEQUENCEPARALLEL_RANKS_H

#include "flash/Analysis/TokenAnalysis.h"
#include "flash/Dialect/Emitter.h"

namespace mlir::flash::parallel {

/// The sizes of a TokenAxis at run time. Where a dimension holds several sequences, each is sliced.
struct AxisSizes {
  Value outer, length, inner;
};

/// What one rank holds of a tensor. Of S tokens, each of n ranks has c = ceil(S / n), and token i
/// of rank r is min(r * c + i, S - 1). Filling up with a real token keeps work on the excess
/// harmless.
struct Slice {
  Value local;
  TokenAxis axis;
  AxisSizes sizes; ///< Of the whole.
};

/// Where take() finds an element. If `isReal` is given and false, the element is zero instead.
struct Source {
  Value index, isReal;
};
using SourceFn = std::function<Source(Value)>;

/// What sum() adds for one element: those at indexOf(n), for n from `first` up to `end`.
struct Terms {
  Value first, end;
  std::function<Value(Value)> indexOf;
};

/// An Emitter for the program of one rank.
class RankEmitter : public Emitter {
public:
  RankEmitter(Operation *before, int64_t ranks)
      : Emitter(OpBuilder(before), before), ranks(ranks) {}

  Value rank();

  // Along one dimension of a tensor.
  SmallVector<OpFoldResult> sizesWith(Value tensor, int64_t dim, Value size);
  Value take(Value tensor, int64_t dim, Value count, const SourceFn &sourceOf);
  Value sum(Value tensor, int64_t dim, Value count, function_ref<Terms(Value)> termsOf);
  Value range(Value tensor, int64_t dim, Value first, Value count);
  Value trim(Value tensor, int64_t dim, Value count);
  Value castTo(Value tensor, Type type);

  // Slices.
  Value share(Value length); ///< c
  Value wholeSize(const AxisSizes &sizes);
  Value sliceSize(const AxisSizes &sizes);
  SourceFn wholeIndex(const AxisSizes &sizes);
  Slice cut(Value whole, const TokenAxis &axis, const AxisSizes &sizes);
  Value join(const Slice &slice);

  /// Between a slice of the tokens with all heads, and all tokens with a slice of the heads.
  Value tradeForHeads(const Slice &slice, int64_t headDim);
  Value tradeForTokens(Value heads, int64_t headDim, int64_t tokenDim);

  Value allGather(Value tensor, int64_t dim);
  Value allSum(Value tensor);

  const int64_t ranks;

private:
  Value allToAll(Value tensor, int64_t splitDim, int64_t joinDim);
  bool dividesEvenly(Value length) const;
};

RankedTensorType withSize(Type tensor, int64_t dim, int64_t size);

/// A dimension of static size must have static `outer` and `inner`, whose product is `sequences`.
RankedTensorType getSliceType(Type whole, int64_t dim, int64_t sequences, int64_t ranks);
RankedTensorType getSliceType(Type whole, const TokenAxis &axis, int64_t ranks);

} // namespace mlir::flash::parallel

#endif // FLASH_TRANSFORMS_SEQUENCEPARALLEL_RANKS_H
