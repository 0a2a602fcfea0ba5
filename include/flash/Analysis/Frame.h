// The index variables with which a question to the element analysis is asked.
#ifndef FLASH_ANALYSIS_FRAME_H
#define FLASH_ANALYSIS_FRAME_H

#include "flash/Analysis/ElementAnalysis.h"

namespace mlir::flash {

/// An axis of a tensor, as the variables that count along it, outermost first. None if its size
/// is 1.
using Axis = SmallVector<Expr, 2>;

SmallVector<Expr> extentsOf(ArrayRef<Expr> vars);
inline Expr sizeOf(ExprBuilder &b, ArrayRef<Expr> axis) { return b.product(extentsOf(axis)); }
inline Expr indexOf(ExprBuilder &b, ArrayRef<Expr> axis) {
  return b.linearize(axis, extentsOf(axis));
}
Axis flatten(ArrayRef<Axis> axes);

/// Variables for the axes of one tensor. An axis starts as one variable, and is split where
/// expressions divide it: heads folded into the batch and groups of heads both show up that way.
///
/// Equal shapes get the same variables, so all layers of a model share the work on their mask.
class Frame {
public:
  static constexpr unsigned kMaxRank = 10, kMaxSplits = 4;

  /// The first slots of the variables that are not the frame's own; each has room for kMaxLoops.
  static constexpr unsigned kKeySlots = 40, kDepthSlots = 48, kSpareSlots = 56, kMaxLoops = 8;

  Frame(ExprBuilder &b, ArrayRef<Expr> extents);

  ArrayRef<Axis> getAxes() const { return axes; }
  SmallVector<Expr> getIndices() const;

  /// Splits those of the `allowed` variables that `exprs` divide evenly. If it returns true,
  /// earlier variables are no longer the frame's.
  bool refine(ArrayRef<Expr> exprs, VarSet allowed = ~VarSet(0));

  /// Variables for loops of these extents, from a slot on.
  static Axis declare(ExprBuilder &b, ArrayRef<Expr> extents, unsigned firstSlot);

private:
  ExprBuilder &b;
  SmallVector<Axis> axes;
};

/// One variable in place of two, i < m and j < n. Its value d serves the pairs with
/// j - i + m - 1 = d, and without any pair it has no value.
class Distances {
public:
  Distances(ExprBuilder &b, Expr i, Expr j, unsigned slot);

  /// `e` over `variable`, or null if it depends on i and j in some other way too.
  Expr express(Expr e) const;

  Expr variable;
  Expr index; ///< Its value at i and j.

private:
  ExprBuilder &b;
  Expr i, j;
};

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_FRAME_H
