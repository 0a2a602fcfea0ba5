// What dense, packed and paged attention have in common.
#ifndef FLASH_DIALECT_ATTENTIONINTERFACE_H
#define FLASH_DIALECT_ATTENTIONINTERFACE_H

#include "flash/Dialect/FlashDialect.h"
#include "flashrt/thresholds.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::flash {

/// The operands of an attention op. All but the first three may be null.
struct AttentionOperands {
  Value query, key, value;

  // Scores. From here to `booleanMask`, an axis of static size 1 broadcasts.
  Value runtimeScale; ///< [] f32
  Value slopes;       ///< [B, H] f32
  Value bias;         ///< [B, H, Sq, Sk] f32, f16 or bf16
  Value sinks;        ///< [H] f32

  // Visibility.
  Value offsets;       ///< [B] i32 or i64
  Value queryValid;    ///< [B, Sq] i1
  Value keyValid;      ///< [B, Sk] i1
  Value querySegments; ///< [B, Sq] i32 or i64
  Value keySegments;   ///< [B, Sk] of the same type
  Value booleanMask;   ///< [B, H, Sq, Sk] i1

  // Dropout.
  Value dropoutSeed; ///< [2] i64: the seed, then the offset.
  Value firstHead;   ///< An index: the number that head 0 has in the draws.

  // Where the results go.
  Value outputDestination, lseDestination, probabilitiesDestination;

  // Packed and paged addressing. The tables are i32 or i64, and the bounds are indices.
  Value queryStarts, maxQueryLength; ///< [B + 1]
  Value keyStarts, maxKeyLength;     ///< [B + 1]
  Value pageTable, keyLengths;       ///< [B, pages per sequence] and [B]
};

/// The attributes of an attention op.
struct AttentionOptions {
  Layouts layouts; ///< bhsd by default.
  Mask mask = Mask::None;
  Alignment alignment = Alignment::TopLeft;
  std::optional<int64_t> windowLeft, windowRight;
  std::optional<float> scale; ///< 1 / sqrt(D) by default.
  std::optional<float> cap;
  EmptyRows emptyRows = EmptyRows::Zero;
  float hiddenScore = 0; ///< For the kinds of EmptyRows that take one.
  bool returnsLse = false;
  std::optional<float> dropout;      ///< Comes with a seed.
  bool returnsProbabilities = false; ///< As a third result, so it implies `returnsLse`.
  Type scoreType;                    ///< f16 or bf16, to which very low scores are rounded.

  bool scoresHiddenKeys() const { return takesHiddenScore(emptyRows); }

  /// `emptyRows`, but a penalty so low that it swallows the product counts as replacing it.
  EmptyRows getEffectiveEmptyRows() const {
    const bool swallows = emptyRows == EmptyRows::Penalty && hiddenScore <= flashrt::swallowingTerm;
    return swallows ? EmptyRows::FillThenBias : emptyRows;
  }
};

/// What flash.attention_grad has beyond the operands of the forward op.
struct GradientOperands {
  Value output, lse;         ///< What the forward op returned.
  Value gradOutput, gradLse; ///< The second may be null.
  bool returnsGradBias = false, returnsGradSinks = false;

  // Where the results go; any may be null.
  Value queryDestination, keyDestination, valueDestination, biasDestination, sinksDestination;
};

namespace detail {
LogicalResult verifyAttention(Operation *op);
} // namespace detail

} // namespace mlir::flash

#include "flash/Dialect/AttentionInterface.h.inc"

#endif // FLASH_DIALECT_ATTENTIONINTERFACE_H
