// Turns expressions back into tensors.
#ifndef FLASH_ANALYSIS_MATERIALIZER_H
#define FLASH_ANALYSIS_MATERIALIZER_H

#include "flash/Analysis/Frame.h"
#include "mlir/IR/Builders.h"

#include <map>

namespace mlir::flash {

/// Where some tensor already holds the elements, the result is a view of it: slices and reshapes,
/// which bufferize to strides. Otherwise it is one linalg.generic. Either way it is made only once.
class Materializer {
public:
  explicit Materializer(ElementAnalysis &analysis);

  /// New ops go before `anchor`, which must not precede an earlier one.
  void moveTo(Operation *anchor);
  ImplicitLocOpBuilder &getBuilder() { return builder; }

  /// The tensor with these axes and this element type whose elements are `e`.
  Value tensor(Expr e, ArrayRef<Axis> axes, Type element);

  /// An integer that depends on no variable, as an index.
  OpFoldResult size(Expr e);

  /// Whether `tensor` would be a view, and if so of which origin: lower numbers skip more copies.
  std::optional<unsigned> rankView(Expr e, ArrayRef<Axis> axes, Type element);

  /// The element of a new tensor that has these axes.
  Expr adopt(Value tensor, ArrayRef<Axis> axes);

  /// Whether `condition` holds at some point of the variables `over`, as a new condition on the
  /// rest.
  Expr exists(Expr condition, VarSet over);

  /// Ends the block with an assertion for each assumption that the analysis has made. Nothing can
  /// be made after it.
  void checkAssumptions();

  /// Casts between static and dynamic sizes.
  Value castTo(Value tensor, Type type);

private:
  using Origin = ElementAnalysis::Origin;
  struct Cut;

  SmallVector<Origin> availableOrigins(Expr e);
  SmallVector<Expr> extents(Value tensor);
  RankedTensorType typeOf(ArrayRef<Expr> sizes, Type element);

  // Views (MaterializeView.cpp).
  std::optional<SmallVector<Cut, 0>> planView(Origin origin, ArrayRef<Axis> axes);
  Value createView(Value tensor, ArrayRef<Cut> cuts, ArrayRef<Axis> axes);
  Value tryView(Expr e, ArrayRef<Axis> axes, Type element);
  Value expand(Value tensor, ArrayRef<SmallVector<Expr>> groups);
  Value regroup(Value tensor, ArrayRef<Axis> from, ArrayRef<Axis> to);

  /// With `searched` variables, each element says whether the condition `e` holds at any of them.
  Value compute(Expr e, ArrayRef<Axis> axes, Type element, ArrayRef<Expr> searched = {});

  ElementAnalysis &analysis;
  ExprBuilder &b;
  ImplicitLocOpBuilder builder;
  unsigned place = 0;
  DenseMap<Value, SmallVector<Expr>> adopted;
  std::map<SmallVector<const void *, 12>, Value> made;
  DenseMap<std::pair<Expr, VarSet>, Expr> searches;
};

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_MATERIALIZER_H
