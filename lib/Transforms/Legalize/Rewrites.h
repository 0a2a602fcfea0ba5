// Exact rewrites of attention into attention that asks less of a kernel.
#ifndef FLASH_LIB_TRANSFORMS_LEGALIZE_REWRITES_H
#define FLASH_LIB_TRANSFORMS_LEGALIZE_REWRITES_H

#include "flash/Dialect/Emitter.h"
#include "flash/Dialect/ProblemKind.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::flash {

/// Rids an op of a feature, at a cost in proportion to its operands.
struct Simplification {
  /// If it applies, changes the options to those of the new op and returns true.
  bool (*plan)(AttentionCall &call);

  /// Replaces an op to which it applies, and returns the new attention op.
  Operation *(*apply)(RewriterBase &rewriter, Operation *op);
};

/// The op as `call` now describes it. The results that the old one has too keep their types.
Operation *rebuildAlike(Emitter &emit, const AttentionCall &call);

/// Replace an op's mask function by a boolean mask, and its score function by a bias. Each returns
/// the new op, or the old one if it cannot.
Operation *tabulateMask(RewriterBase &rewriter, Operation *op);
Operation *tabulateScores(RewriterBase &rewriter, Operation *op);
bool canTabulateScores(const AttentionCall &call);

/// The cheapest first. One may leave a feature that a later one removes.
ArrayRef<Simplification> getSimplifications();

bool canPadWidths(Operation *op);

/// Replaces the op with one whose heads have the widths of `to`.
void padWidths(RewriterBase &rewriter, Operation *op, const flashrt::ProblemKind &from,
               const flashrt::ProblemKind &to);

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_LEGALIZE_REWRITES_H
