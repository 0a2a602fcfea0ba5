// Decides which ops of a block run on packed tokens, before any of them changes.
#ifndef FLASH_TRANSFORMS_UNPAD_PLAN_H
#define FLASH_TRANSFORMS_UNPAD_PLAN_H

#include "TokenAnalysis.h"

#include "flash/Dialect/AttentionOps.h"

#include <deque>
#include <variant>

namespace mlir::flash::unpad {

/// The placements are null for a side that stays dense.
struct PackedAttention {
  Placement query, key, value, output;

  /// Whether the results are rebuilt in full, for users that know nothing of the plan.
  bool restoresResults = false;

  /// Whether rows that see no key get the mean of the dense values afterwards.
  bool restoresMean = false;
};

/// A use of a packed result by an op that stays dense.
struct Exit {
  OpOperand *use;
  bool readsEnds; ///< If so, it needs the kept ends as well as the real tokens.
};

struct Step {
  Operation *op;
  std::variant<Tokenwise, PackedAttention> how;
  SmallVector<Exit, 0> exits;
};

struct Plan {
  std::deque<Batch> batches;
  SmallVector<Step, 0> steps; ///< In the order of the block.
};

struct PlanOptions {
  bool mayZero;     ///< Whether the block's terminator returns to a user who ignores padded rows.
  bool skipsCopies; ///< Whether to leave attention alone where packing would only add copies.
};

/// Emits a remark for each padded attention that stays dense, wholly or in part.
Plan makePlan(Block &block, const PlanOptions &options);

inline bool usesLse(AttentionOp op) { return op.getLse() && !op.getLse().use_empty(); }

/// Whether the op's results depend on how far apart tokens are, once it is packed like this.
bool measuresDistances(AttentionOp op, const PackedAttention &packed);

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PLAN_H
