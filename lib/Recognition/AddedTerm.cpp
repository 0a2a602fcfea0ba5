// Prepares the term that is added to the scores, so that every mask in it is a select of a
// constant.
#include "Match.h"

namespace mlir::flash {
namespace {

/// -10000 in bf16.
constexpr double kRoundedHidingTerm = -9984;

bool hides(double term) { return term <= kRoundedHidingTerm; }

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
    // In a term, zero times infinity would leave the source without a finite result.
    if (isTerm && value->isReal(0))
      walk(e, [&](Expr part) {
        if (part->is(Kind::Mul) && llvm::is_contained(part->operands, indicator))
          replacements[part] = value;
        return part->is(Kind::Add) || part->is(Kind::Neg) || part->is(Kind::Mul) ||
               part->is(Kind::Cast);
      });
    return b.substitute(e, replacements);
  };
  Expr condition = indicator->operand(0), x = given(indicator->operand(1)),
       y = given(indicator->operand(2));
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
///   f(m[j]), where f(0) hides and f(1) = 0   ==>   (m[j] != 0 ? 0 : f(0)) + f(m[j] != 0 ? m[j] :
///   1)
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
      const bool flips = part->operand(1)->is(Kind::Real) && hides(part->operand(1)->real);
      Expr condition = flips ? b.negate(part->operand(0)) : part->operand(0);
      part = b.select(recoverCondition(condition),
                      recoverTerm(part->operand(flips ? 2 : 1), levels - 1),
                      recoverTerm(part->operand(flips ? 1 : 2), levels - 1));
    }
    sum = b.apply(Kind::Add, sum, part);
  }
  return sum;
}

Expr exposeMasks(MatchContext &cx, const Roles &roles, Expr e, bool sourceDropsNaN) {
  MaskFinder finder{cx, cx.b, roles, sourceDropsNaN};
  return e->type == cx.f32 ? finder.recoverTerm(e) : finder.recoverCondition(e);
}

Expr magnify(MatchContext &cx, Expr term, Type precision) {
  if (precision == cx.f32 || !hides(cx.bounds.of(term).lo))
    return term;
  ExprBuilder &b = cx.b;
  auto real = [&](double x) { return b.real(x, cx.f32); };
  auto times = [&](double x) { return b.apply(Kind::Mul, term, real(x)); };
  auto isAbove = [&](double x) { return b.compare(arith::CmpFPredicate::UGT, term, real(x)); };

  // f16's range is moved to the end of f32's, so that two masks overflow in both alike. bf16's is
  // f32's already: its usual masks, up to -1e10, go first, and the rest are squeezed in behind
  // them.
  Expr moved = precision.isF16()
                   ? b.select(isAbove(-kInfinity),
                              b.apply(Kind::Max, times(0x1p112), real(kLowestF32)), term)
                   : b.select(isAbove(-0x1p35), times(0x1p87),
                              b.apply(Kind::Add, times(0.5), real(-0x1p123)));
  return b.select(isAbove(kRoundedHidingTerm), term, moved);
}

} // namespace mlir::flash
