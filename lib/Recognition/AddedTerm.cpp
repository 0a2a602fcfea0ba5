// Prepares the term that is added to the scores, so that every mask in it is a select of a
// constant.
#include "Match.h"

namespace mlir::flash {
namespace {

struct MaskFinder {
  Expr splitOnIndicator(Expr e);
  Expr splitOnPadding(Expr term);
  Expr recoverCondition(Expr condition);
  Expr recoverTerm(Expr term, unsigned levels = 4);

  MatchContext &cx;
  ExprBuilder &b;
  const Roles &roles;
  bool sourceDropsNaN;
};

} // namespace

/// Brings out a mask that is multiplied with run-time numbers, if that alone decides `e`:
///
///   (1 - causal * padding[j]) * lowest   ==>   causal ? (1 - padding[j]) * lowest : lowest
Expr MaskFinder::splitOnIndicator(Expr e) {
  auto isIndicator = [](Expr part) { return part->is(Kind::Select) && part->isChoice; };
  const bool isTerm = e->type == cx.f32;
  Expr indicator = roles.isPairwise(e) && !e->is(Kind::Select) ? findNode(e, isIndicator) : nullptr;
  if (!indicator)
    return e;
  auto given = [&](Expr value) {
    DenseMap<Expr, Expr> replacements{{indicator, value}};
    // A NaN that comes only of multiplying a hidden number by zero may vanish.
    if (isTerm && value->isReal(0))
      walk(e, [&](Expr part) {
        if (part->is(Kind::Mul) && llvm::is_contained(part->operands, indicator))
          replacements[part] = value;
        return part->is(Kind::Add) || part->is(Kind::Neg) || part->is(Kind::Mul) ||
               part->is(Kind::Cast);
      });
    return b.substitute(e, replacements);
  };
  Expr condition = indicator->condition(), x = given(indicator->ifTrue()),
       y = given(indicator->ifFalse());
  auto hidesKey = [&](Expr arm) {
    return arm->isFalse() || (arm->is(Kind::Real) && hides(arm->real));
  };
  if (hidesKey(x) == hidesKey(y) || (isTerm && sourceDropsNaN))
    return e;
  return hidesKey(y) ? b.select(condition, x, y) : b.select(b.negate(condition), y, x);
}

/// Brings out padding that arrives as numbers. They are 0 or 1 in practice but not for certain, so
/// a bias stays, which is zero for both:
///
///   f(m[j]), where f(0) hides and f(1) = 0
///     ==>   (m[j] != 0 ? 0 : f(0)) + f(m[j] != 0 ? m[j] : 1)
Expr MaskFinder::splitOnPadding(Expr term) {
  Expr flag = findNode(term, [](Expr e) { return e->is(Kind::Load); });
  if (!flag || flag->type.isInteger(1) || term->is(Kind::Select) ||
      !flag->dependsOn(varsOf(roles.keys)) ||
      term->dependsOn(~varsOf(flatten({roles.batch, roles.keys}))))
    return term;
  const bool isInteger = flag->type.isIndex();
  auto number = [&](int n) { return isInteger ? b.integer(n) : b.real(n, flag->type); };
  Expr hidden = b.substitute(term, flag, number(0));
  if (!hidden->is(Kind::Real) || !hides(hidden->real) ||
      !b.substitute(term, flag, number(1))->isReal(0))
    return term;
  Expr isToken = isInteger ? b.negate(b.equal(flag, number(0)))
                           : b.compare(arith::CmpFPredicate::UNE, flag, number(0));
  return b.apply(Kind::Add, b.select(isToken, b.real(0, cx.f32), hidden),
                 b.substitute(term, flag, b.select(isToken, flag, number(1))));
}

Expr MaskFinder::recoverCondition(Expr condition) {
  return b.all(llvm::map_to_vector(conjunctsOf(condition), [&](Expr part) {
    return splitOnIndicator(recoverConstant(cx, roles, part));
  }));
}

Expr MaskFinder::recoverTerm(Expr term, unsigned levels) {
  Expr sum = b.real(0, cx.f32);
  for (Expr part : termsOf(term)) {
    if (!part->is(Kind::Select) || levels == 0 || part->branches > kMaxBranches) {
      part = splitOnPadding(splitOnIndicator(recoverConstant(cx, roles, part)));
    } else {
      // Conjuncts show when the condition is the one under which keys are visible.
      const bool flips = part->ifTrue()->is(Kind::Real) && hides(part->ifTrue()->real);
      Expr condition = flips ? b.negate(part->condition()) : part->condition();
      part = b.select(recoverCondition(condition), recoverTerm(part->arm(!flips), levels - 1),
                      recoverTerm(part->arm(flips), levels - 1));
    }
    sum = b.apply(Kind::Add, sum, part);
  }
  return sum;
}

Expr exposeMasks(MatchContext &cx, const Roles &roles, Expr e, bool sourceDropsNaN) {
  MaskFinder finder{cx, cx.b, roles, sourceDropsNaN};
  return e->type == cx.f32 ? finder.recoverTerm(e) : finder.recoverCondition(e);
}

} // namespace mlir::flash
