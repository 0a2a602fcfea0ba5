#include "Dequantization.h"

namespace mlir::flash {

/// A float that is converted from an integer or from f8E4M3FN. Every type of 16 bits or more holds
/// both exactly.
static std::optional<Dequantization> matchConversion(Expr e) {
  if (e->is(Kind::ToFloat))
    return Dequantization{e->input(), IntegerType::get(e->type.getContext(), 8)};
  if (e->is(Kind::Opaque) && isa<arith::ExtFOp>(e->prototype) &&
      isa<Float8E4M3FNType>(e->input()->type))
    return Dequantization{e->input(), e->input()->type};
  return std::nullopt;
}

std::optional<Dequantization> matchDequantization(MatchContext &cx, Expr element,
                                                  const Axis &width) {
  const auto variesInRow = [&](Expr e) { return e->dependsOn(varsOf(width)); };
  Factors factors(cx.b, element, variesInRow);
  if (!factors.gates.empty() || llvm::any_of(factors.below, variesInRow) ||
      llvm::count_if(factors.above, variesInRow) != 1)
    return std::nullopt;
  std::optional<Dequantization> found = matchConversion(*llvm::find_if(factors.above, variesInRow));
  if (!found)
    return std::nullopt;

  llvm::erase_if(factors.above, variesInRow);
  Expr scale = cx.b.real(1, cx.f32);
  for (const auto &[kind, list] : {std::pair(Kind::Mul, factors.above), {Kind::Div, factors.below}})
    for (Expr factor : list)
      scale = cx.b.apply(kind, scale, cx.b.cast(factor, cx.f32));
  found->scale = scale->isReal(1) ? nullptr : scale;
  return found;
}

} // namespace mlir::flash
