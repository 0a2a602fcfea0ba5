// Logits that are more than a scale, a cap and an added term become a function of the product. All
// of them then count as the added term, from which Masking.cpp takes the outer masks as usual:
//
//   j <= i ? clamp(product / 8, -1.5, 1.5) : -inf    ==>    scale(0.125) mask<causal>
//                                                           score(s) = clamp(s, -1.5, 1.5)
#include "Match.h"

namespace mlir::flash {

/// `e` in f32, with the selects and sums that may be masks outermost. Every rounding stays.
static Expr bringOutMasks(MatchContext &cx, Expr e) {
  ExprBuilder &b = cx.b;
  const auto isExactMask = [&](Expr term) {
    bool isExact = term->isChoice;
    mapLeaves(b, term, [&](Expr leaf) {
      isExact &= leaf->isReal(0) || leaf->isReal(-kInfinity);
      return leaf;
    });
    return isExact;
  };
  if (e->branches > kMaxBranches)
    return b.cast(e, cx.f32);
  if (e->is(Kind::Select))
    return b.select(e->condition(), bringOutMasks(cx, e->ifTrue()),
                    bringOutMasks(cx, e->ifFalse()));
  if (e->is(Kind::Add) && (e->type == cx.f32 || llvm::any_of(e->operands, isExactMask)))
    return b.apply(Kind::Add, bringOutMasks(cx, e->lhs()), bringOutMasks(cx, e->rhs()));
  return stripWidening(e) != e ? bringOutMasks(cx, e->input()) : b.cast(e, cx.f32);
}

/// Moves a constant factor that every use of the product has into the scale.
static Expr takeScale(MatchContext &cx, Expr logits, Expr product, double &scale) {
  double factor = 1;
  Expr scaled = findNode(logits, [&](Expr e) {
    factor = 1;
    return stripCasts(peelScale(cx, e, factor, nullptr)) == product;
  });
  bool isUsedBare = false;
  walk(logits, [&](Expr e) {
    isUsedBare |= e == product && e != scaled;
    return e != scaled;
  });
  if (isUsedBare || factor == 1)
    return logits;
  scale *= factor;
  return cx.b.substitute(logits, scaled, cx.b.cast(product, scaled->type));
}

LogicalResult openScoreFunction(MatchContext &cx, const Weights &weights, Expr product,
                                Scores &scores) {
  if (weights.logits->type.isF64())
    return cx.miss("it is computed in f64, and the kernels compute in f32");
  if (!scores.added->isReal(0))
    return cx.miss("the product of queries and keys does not start from zero");
  scores.argument = product;
  scores.added = bringOutMasks(cx, takeScale(cx, weights.logits, product, scores.scale));
  return success();
}

} // namespace mlir::flash
