// Finds ALiBi in a bias: a term that is `slope[b, h] * |position - key|`, up to a constant per row.
#include "Match.h"

namespace mlir::flash {

/// If `distance` grows by the same step with each key away from the query's position, on every side
/// where keys count, returns that step.
static Expr findStep(ExprBuilder &b, const Roles &roles, Expr distance, Expr offset, bool leftOnly,
                     bool mayShiftRows) {
  Expr position = b.add(indexOf(b, roles.queries), offset);
  Expr away = b.add(b.variable(Frame::kSpareSlots, b.integer(int64_t(1) << 40)), 1);
  auto at = [&](Expr key) { return b.substitute(distance, roles.keys[0], key); };
  Expr base = at(position), left = at(b.sub(position, away));
  Expr step = b.divideExactly(b.sub(left, base), away);
  if (!step || !step->is(Kind::Integer) || (!mayShiftRows && !base->isInteger(0)))
    return nullptr;
  return leftOnly || at(b.add(position, away)) == left ? step : nullptr;
}

static bool takeSlopes(MatchContext &cx, const Roles &roles, Expr term, Masking &masking,
                       Type precision, bool mayShiftRows) {
  ExprBuilder &b = cx.b;
  const VarSet positions = varsOf(roles.queries) | varsOf(roles.keys);
  auto varies = [&](Expr e) { return e->dependsOn(positions); };

  // Signs may stand anywhere among the factors.
  Expr slope = b.real(1, cx.f32), distance = term;
  int sign = -1;
  Type narrowest = cx.f32;
  while (!distance->is(Kind::ToFloat)) {
    const Factors factors(b, distance, varies);
    if (llvm::count_if(factors.above, varies) != 1 || llvm::any_of(factors.below, varies) ||
        !factors.gates.empty())
      return false;
    narrowest = narrower(narrowest, factors.narrowest);
    for (Expr factor : factors.below)
      slope = b.apply(Kind::Div, slope, b.cast(factor, cx.f32));
    for (Expr factor : factors.above) {
      if (varies(factor))
        distance = factor;
      else
        slope = b.apply(Kind::Mul, slope, b.cast(factor, cx.f32));
    }
    if (distance->is(Kind::Neg)) {
      sign = -sign;
      distance = distance->input();
    } else if (!distance->is(Kind::ToFloat)) {
      return false;
    }
  }

  // The op rounds the distance and the product to f32. A coarser rounding is lost in that of the
  // scores, if they have the same type, and if near keys have small terms. They have not where the
  // term counts from the first key, as BLOOM's does: bf16 cannot tell key 1000 from key 1001.
  narrowest = narrower(narrowest, distance->type);
  if (narrowest != cx.f32 && narrowest != precision)
    return false;
  mayShiftRows &= narrowest == cx.f32 && distance->input()->bounds.magnitude() <= 1 << 16;

  // Where hidden keys keep their terms, the distances to the right count too.
  Visibility &visibility = masking.visibility;
  const bool hiddenTermsCount =
      (masking.emptyRows == EmptyRows::Penalty || masking.emptyRows == EmptyRows::FillThenBias) &&
      !swallows(masking.hiddenScore);
  const bool leftOnly = visibility.right == 0 && !hiddenTermsCount;
  SmallVector<Expr> offsets{b.integer(0), bottomRightOffset(b, roles)};
  if (visibility.offset)
    offsets = {visibility.offset};
  for (Expr offset : offsets)
    if (Expr step = findStep(b, roles, distance->input(), offset, leftOnly, mayShiftRows)) {
      visibility.offset = offset;
      masking.slopes = b.apply(Kind::Mul, slope, b.toFloat(b.mul(step, sign), cx.f32));
      return true;
    }
  return false;
}

/// Whether a term is too small to round away any of a score, and cannot be NaN.
static bool isHarmless(MatchContext &cx, Expr term) {
  return cx.bounds.of(term).magnitude() < -flashrt::roundedScore &&
         !findNode(
             term,
             [&](Expr e) {
               return isa<FloatType>(e->type) && std::isinf(cx.bounds.of(e).magnitude());
             });
}

void simplifyBias(MatchContext &cx, const Roles &roles, Masking &masking, Type precision,
                  bool mayShiftRows) {
  const SmallVector<Expr> terms = termsOf(masking.bias);
  const bool hasPositions = !roles.queries.empty() && roles.keys.size() == 1;
  SmallVector<Expr> left;
  for (Expr term : terms) {
    const bool variesByKey = term->dependsOn(varsOf(roles.keys));
    if (!variesByKey && mayShiftRows && isHarmless(cx, term))
      continue;
    if (!variesByKey || !hasPositions || masking.slopes ||
        !takeSlopes(cx, roles, term, masking, precision, mayShiftRows))
      left.push_back(term);
  }
  if (left.size() == terms.size() && !left.empty())
    return;
  masking.bias = nullptr;
  for (Expr term : left)
    masking.bias = masking.bias ? cx.b.apply(Kind::Add, masking.bias, term) : term;
}

} // namespace mlir::flash
