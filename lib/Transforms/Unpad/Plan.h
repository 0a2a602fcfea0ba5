// Decides which ops of a block run on packed tokens, before any of them changes.
#ifndef FLASH_TRANSFORMS_UNPAD_PLAN_H
#define FLASH_TRANSFORMS_UNPAD_PLAN_H

#include "PackingAnalysis.h"

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"

#include <deque>
#include <variant>

namespace mlir::flash::unpad {

/// Packing shifts run-time offsets by less than 2^41, so it first clamps them to kLargestOffset. No
/// window up to kWidestShiftedWindow reaches a key from there, or from beyond.
constexpr int64_t kLargestOffset = INT64_MAX - (int64_t(1) << 41);
constexpr int64_t kWidestShiftedWindow = int64_t(1) << 62;

struct PackedAttention {
  Batch *queries = nullptr, *keys = nullptr; ///< Null for a side that stays dense.

  /// Of each operand and result that holds the tokens of a packed side.
  llvm::SmallDenseMap<const OperandRow *, Placement, 8> placements;

  /// Whether the results are rebuilt in full, for users that know nothing of the plan.
  bool restoresResults = false;

  /// Whether a second op computes the rows in which padded keys have weight. It packs those rows,
  /// so `placements` then holds those of the queries' side too, although `queries` is null.
  bool redoesRows = false;
};

/// A use of a packed result by an op that stays dense.
struct Exit {
  OpOperand *use;
  bool readsEnds; ///< If so, it needs the kept ends as well as the real tokens.
};

struct Step {
  Operation *op;
  std::variant<PackedTokenwise, PackedAttention> how;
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

inline bool holdsQueries(const OperandRow &row) {
  return row.axes.contains(flashrt::operand::Axis::QueryTokens);
}

/// Of a view that has tokens and a width.
inline Layout getLayout(const View &view) {
  return {view.axes[0].dim, view.axes[1].dim, view.axes[2].dim, view.axes[3].dim};
}

inline bool usesLse(AttentionOp op) { return op.getLse() && !op.getLse().use_empty(); }

/// Whether the op's results depend on how far apart tokens are, once its sides are packed by these
/// batches. Either may be null.
bool measuresDistances(AttentionOp op, const Batch *queries, const Batch *keys);

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PLAN_H
