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
                       bool mayShiftRows) {
  ExprBuilder &b = cx.b;
  const VarSet positions = varsOf(roles.queries) | varsOf(roles.keys);
  auto varies = [&](Expr e) { return e->dependsOn(positions); };

  // Signs may stand anywhere among the factors.
  Expr slope = b.real(1, cx.f32), distance = term;
  int sign = -1;
  while (!distance->is(Kind::ToFloat)) {
    const Factors factors(b, distance, varies);
    if (llvm::count_if(factors.above, varies) != 1 || llvm::any_of(factors.below, varies) ||
        !factors.gates.empty())
      return false;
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
      distance = distance->operand(0);
    } else if (!distance->is(Kind::ToFloat)) {
      return false;
    }
  }

  // Under a penalty that does not swallow them, the distances of hidden keys count too.
  Visibility &visibility = masking.visibility;
  const bool leftOnly = visibility.right == 0 && (masking.emptyRows != EmptyRows::Penalty ||
                                                  masking.hiddenScore <= kSwallowingTerm);
  SmallVector<Expr> offsets{b.integer(0), bottomRightOffset(b, roles)};
  if (visibility.offset)
    offsets = {visibility.offset};
  for (Expr offset : offsets)
    if (Expr step = findStep(b, roles, distance->operand(0), offset, leftOnly, mayShiftRows)) {
      visibility.offset = offset;
      masking.slopes = b.apply(Kind::Mul, slope, b.toFloat(b.mul(step, sign), cx.f32));
      return true;
    }
  return false;
}

void simplifyBias(MatchContext &cx, const Roles &roles, Masking &masking, bool mayShiftRows) {
  const SmallVector<Expr> terms = termsOf(masking.bias);
  const bool hasPositions = !roles.queries.empty() && roles.keys.size() == 1;
  SmallVector<Expr> left;
  for (Expr term : terms) {
    const bool variesByKey = term->dependsOn(varsOf(roles.keys));
    if (!variesByKey && mayShiftRows && cx.bounds.of(term).magnitude() < -kHidingTerm)
      continue;
    if (!variesByKey || !hasPositions || masking.slopes ||
        !takeSlopes(cx, roles, term, masking, mayShiftRows))
      left.push_back(term);
  }
  if (left.size() == terms.size() && !left.empty())
    return;
  masking.bias = nullptr;
  for (Expr term : left)
    masking.bias = masking.bias ? cx.b.apply(Kind::Add, masking.bias, term) : term;
}

} // namespace mlir::flash
