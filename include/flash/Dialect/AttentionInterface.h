// What dense, packed and paged attention and their gradient have in common.
#ifndef FLASH_DIALECT_ATTENTIONINTERFACE_H
#define FLASH_DIALECT_ATTENTIONINTERFACE_H

#include "flash/Dialect/FlashDialect.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"

namespace flashrt::operand {
struct Row;
} // namespace flashrt::operand

namespace mlir::flash {

/// A row of the table of operands, flashrt/operands.def.
using OperandRow = flashrt::operand::Row;
struct OperandSlot;

/// The operands of an attention op: `query`, `key` and `value`, and then the other members that
/// the table names, such as `keyValid`, `outputDestination` and `maxKeyLength`. Those may be null.
struct AttentionOperands {
#define FLASHRT_VIEW(field, member, ...) Value member;
#define FLASHRT_INDEX(field, member) Value member;
#include "flashrt/operands.def"

  /// The arrays that the functions read, by number.
  SmallVector<Value, 0> captures;

  /// The member for a row of flashrt_attention_params.
  Value &operator[](const OperandRow &row);
};

/// What the region of an op yields; either may be null. A new op copies what computes them, so they
/// may as well lie in a block of no op. Functions.h has the tools.
struct Functions {
  Value score, visible;

  explicit operator bool() const { return score || visible; }
  Block &getBlock() const { return *Value(score ? score : visible).getParentBlock(); }
};

/// The attributes and the functions of an attention op.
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
  Functions functions;

  bool scoresHiddenKeys() const { return takesHiddenScore(emptyRows); }
};

/// What flash.attention_grad has beyond the operands of the forward op.
struct GradientOperands {
  Value output, lse; ///< What the forward op returned.

  // `gradOutput`, and optionally `gradLse` and destinations such as `queryDestination`.
#define FLASHRT_GRADIENT(field, member, ...) Value member;
#include "flashrt/operands.def"

  bool returnsGradBias = false, returnsGradSinks = false;

  /// The numbers of the captures whose gradients are wanted, and the arrays that those are added
  /// to.
  SmallVector<int64_t, 0> differentiatedCaptures;
  SmallVector<Value, 0> captureSums;
};

namespace detail {
LogicalResult verifyAttention(Operation *op);
} // namespace detail

} // namespace mlir::flash

#include "flash/Dialect/AttentionInterface.h.inc"

#endif // FLASH_DIALECT_ATTENTIONINTERFACE_H
