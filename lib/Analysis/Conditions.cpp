// Comparisons, their connectives, and select.
#include "flash/Analysis/ExprBuilder.h"

#include <cmath>
#include <numeric>

namespace mlir::flash {

using arith::CmpFPredicate;

Expr ExprBuilder::distribute(Expr a, Expr b, function_ref<Expr(Expr, Expr)> combine) {
  if (!a->isChoice || !b->isChoice || a->branches * b->branches > kMaxBranches)
    return nullptr;
  if (a->is(Kind::Select) && b->is(Kind::Select) && a->condition() == b->condition())
    return select(a->condition(), combine(a->ifTrue(), b->ifTrue()),
                  combine(a->ifFalse(), b->ifFalse()));
  if (a->is(Kind::Select))
    return select(a->condition(), combine(a->ifTrue(), b), combine(a->ifFalse(), b));
  if (b->is(Kind::Select))
    return select(b->condition(), combine(a, b->ifTrue()), combine(a, b->ifFalse()));
  return nullptr;
}

/// Whether sums of the constants and coefficients in `n` could wrap.
static bool holdsHugeNumber(Expr n) {
  if (n->is(Kind::Select))
    return n->depth > 8 || holdsHugeNumber(n->ifTrue()) || holdsHugeNumber(n->ifFalse());
  return (n->is(Kind::Integer) || n->is(Kind::Sum)) &&
         llvm::any_of(n->numbers, [](int64_t x) { return llvm::AbsoluteValue(x) > 1ULL << 52; });
}

/// At most `n`: each `d * floordiv(x, d)` in it is `x`, less whichever remainder makes `n` least.
static Expr withoutQuotients(ExprBuilder &b, Expr n) {
  for (auto [quotient, coefficient] : Polynomial(n).terms) {
    if (!quotient->is(Kind::FloorDiv) || !quotient->rhs()->is(Kind::Integer))
      continue;
    const int64_t divisor = quotient->rhs()->integer();
    Expr dividend = quotient->lhs();
    // The bounds keep the new coefficients from wrapping.
    if (coefficient % divisor == 0 && llvm::isInt<31>(coefficient) && !dividend->readsData &&
        llvm::all_of(dividend->numbers, llvm::isInt<31>))
      n = b.add(b.sub(n, b.mul(quotient, coefficient)),
                b.mul(b.add(dividend, coefficient > 0 ? 1 - divisor : 0), coefficient / divisor));
  }
  return n;
}

Expr ExprBuilder::nonNegative(Expr position) {
  const auto holds = [&](Expr n) {
    return isNonNegative(n) ||
           (n->hasDivision && !holdsHugeNumber(n) && isNonNegative(withoutQuotients(*this, n)));
  };
  if (holds(position))
    return boolean(true);
  if (holds(sub(integer(-1), position)))
    return boolean(false);

  // Minima, maxima and absolute values are selects. Split them, leaving linear conditions.
  Polynomial polynomial(position);
  Expr split = nullptr;
  unsigned cases = 1;
  int64_t common = 0;
  for (auto [monomial, coefficient] : polynomial.terms) {
    // An arm may hide more selects within a sum, so its depth counts against the limit too.
    if (monomial->is(Kind::Select) && monomial->vars && monomial->depth <= 8 &&
        !holdsHugeNumber(monomial) && !holdsHugeNumber(position)) {
      split = monomial;
      cases = std::min(cases * monomial->branches, 255U);
    }
    common = coefficient == INT64_MIN ? 1 : std::gcd(common, coefficient);
  }
  if (split && cases <= 4) {
    const int64_t coefficient = polynomial.coefficientOf(split);
    auto given = [&](Expr arm) {
      return nonNegative(add(position, mul(sub(arm, split), coefficient)));
    };
    return select(split->condition(), given(split->ifTrue()), given(split->ifFalse()));
  }

  if (common > 1) {
    for (Polynomial::Term &term : polynomial.terms)
      term.coefficient /= common;
    polynomial.constant = llvm::divideFloorSigned(polynomial.constant, common);
  }
  return make(Kind::NonNegative, booleanType, sum(polynomial));
}

Expr ExprBuilder::less(Expr a, Expr b) {
  if (a->is(Kind::Integer) && b->is(Kind::Integer))
    return boolean(a->integer() < b->integer());
  if (a->bounds.hi < b->bounds.lo || a->bounds.lo >= b->bounds.hi || a == b)
    return boolean(a->bounds.hi < b->bounds.lo);
  if (Expr cases = distribute(a, b, [&](Expr x, Expr y) { return less(x, y); }))
    return cases;
  auto isHuge = [](Expr e) { return !e->is(Kind::Select) && holdsHugeNumber(e); };
  if ((a->isPosition || b->isPosition) && !isHuge(a) && !isHuge(b))
    return nonNegative(add(sub(asPosition(b), asPosition(a)), -1));
  return make(Kind::Less, booleanType, {a, b});
}

Expr ExprBuilder::equal(Expr a, Expr b) {
  if (a == b || (a->isConstant() && b->isConstant()))
    return boolean(a == b);
  if (a->bounds.hi < b->bounds.lo || b->bounds.hi < a->bounds.lo)
    return boolean(false);
  if (Expr cases = distribute(a, b, [&](Expr x, Expr y) { return equal(x, y); }))
    return cases;
  if (a->id > b->id)
    std::swap(a, b);

  // x - y is zero exactly when x equals y, wrapped or not.
  for (auto [difference, zero] : {std::pair(a, b), std::pair(b, a)})
    if (zero->isInteger(0) && isa_and_nonnull<arith::SubIOp>(difference->prototype))
      return equal(difference->lhs(), difference->rhs());

  auto isLinear = [](Expr e) { return !e->hasDivision && (e->isPosition || !e->isPartial); };
  if ((a->vars || b->vars) && isLinear(a) && isLinear(b) && (a->isPosition || b->isPosition))
    return all({negate(less(a, b)), negate(less(b, a))});
  return make(Kind::Equal, booleanType, {a, b});
}

bool evaluateComparison(CmpFPredicate predicate, double a, double b) {
  return arith::applyCmpPredicate(predicate, APFloat(a), APFloat(b));
}

Expr ExprBuilder::compare(CmpFPredicate predicate, Expr a, Expr b) {
  if (a->is(Kind::Real) && b->is(Kind::Real))
    return boolean(evaluateComparison(predicate, a->real, b->real));

  // `apply` leaves a sum of two masks apart, but a test of it is a condition on theirs.
  auto asChoice = [&](Expr e) {
    Expr cases = nullptr;
    auto addCases = [&](auto &self, Expr x, Expr y) -> Expr {
      if (x->isConstant() || y->isConstant())
        return apply(Kind::Add, x, y);
      return distribute(x, y, [&](Expr p, Expr q) { return self(self, p, q); });
    };
    if (e->is(Kind::Add) && e->lhs()->is(Kind::Select) && e->rhs()->is(Kind::Select))
      cases = addCases(addCases, e->lhs(), e->rhs());
    return cases ? cases : e;
  };
  if (Expr cases = distribute(asChoice(a), asChoice(b),
                              [&](Expr x, Expr y) { return compare(predicate, x, y); }))
    return cases;

  // Masks are combined by multiplication, and the product is then compared with zero.
  if (a->is(Kind::Mul) && b->is(Kind::Real)) {
    auto holdsFor = [&](double x) { return evaluateComparison(predicate, x, b->real); };
    auto isWhole = [](Expr e) { return e->is(Kind::ToFloat) && !e->type.isF16(); };
    Expr x = a->lhs(), y = a->rhs();
    if (y->isReal(0) && (isWhole(x) || holdsFor(0) == holdsFor(NAN)))
      return boolean(holdsFor(0));
    if (isWhole(x) && isWhole(y) && b->real == 0 && holdsFor(1) == holdsFor(-1))
      return select(any({equal(x->input(), integer(0)), equal(y->input(), integer(0))}),
                    boolean(holdsFor(0)), boolean(holdsFor(1)));
  }

  if (Expr x = exactInteger(a), y = exactInteger(b); x && y) {
    const bool below = evaluateComparison(predicate, 0, 1);
    const bool same = evaluateComparison(predicate, 0, 0);
    const bool above = evaluateComparison(predicate, 1, 0);
    Expr odd = below != same && below != above   ? less(x, y)
               : above != same && above != below ? less(y, x)
               : same != below                   ? equal(x, y)
                                                 : boolean(false);
    return below + same + above >= 2 ? negate(odd) : odd;
  }
  return make(Kind::Compare, booleanType, {a, b}, static_cast<int64_t>(predicate));
}

static CmpFPredicate opposite(CmpFPredicate predicate) {
  for (uint64_t code = 0;; ++code) {
    const auto other = static_cast<CmpFPredicate>(code);
    auto differs = [&](double a) {
      return evaluateComparison(other, a, 0) != evaluateComparison(predicate, a, 0);
    };
    if (differs(-1) && differs(0) && differs(1) && differs(NAN))
      return other;
  }
}

Expr ExprBuilder::negate(Expr condition) {
  if (Expr known = negations.lookup(condition))
    return known;

  Expr result = nullptr;
  switch (condition->kind) {
  case Kind::Boolean:
    result = boolean(condition->isFalse());
    break;
  case Kind::Not:
    result = condition->input();
    break;
  case Kind::NonNegative:
    result = make(Kind::NonNegative, booleanType, sub(integer(-1), condition->input()));
    break;
  case Kind::Compare:
    result = make(Kind::Compare, booleanType, condition->operands,
                  static_cast<int64_t>(opposite(condition->predicate())));
    break;
  case Kind::And:
  case Kind::Or: {
    const Kind dual = condition->is(Kind::And) ? Kind::Or : Kind::And;
    result =
        connect(dual, llvm::map_to_vector(condition->operands, [&](Expr c) { return negate(c); }));
    // If it came out simpler, the way back would bring in the variables that it has shed.
    if (!result->is(dual) || result->operands.size() != condition->operands.size())
      return negations[condition] = result;
    break;
  }
  default:
    result = make(Kind::Not, booleanType, condition);
  }
  negations.try_emplace(result, condition);
  return negations[condition] = result;
}

Expr ExprBuilder::connect(Kind kind, ArrayRef<Expr> conditions) {
  const Expr neutral = boolean(kind == Kind::And), decisive = boolean(kind != Kind::And);
  SmallVector<Expr> parts;
  for (Expr condition : conditions) {
    if (condition == decisive)
      return decisive;
    if (condition->is(kind) && condition->operands.size() <= kMaxBranches)
      llvm::append_range(parts, condition->operands);
    else if (condition != neutral)
      parts.push_back(condition);
  }
  llvm::sort(parts, [](Expr a, Expr b) { return a->id < b->id; });
  parts.erase(llvm::unique(parts), parts.end());
  if (llvm::any_of(parts,
                   [&](Expr part) { return llvm::is_contained(parts, negations.lookup(part)); }))
    return decisive;
  if (parts.size() <= 1)
    return parts.empty() ? neutral : parts[0];
  return make(kind, booleanType, parts);
}

Expr ExprBuilder::select(Expr condition, Expr a, Expr b) {
  if (condition->isConstant() || a == b)
    return condition->isFalse() ? b : a;
  if (a->type == booleanType) {
    if (a->isConstant())
      return a->isTrue() ? any({condition, b}) : all({negate(condition), b});
    if (b->isConstant())
      return b->isTrue() ? any({negate(condition), a}) : all({condition, a});
    return any({all({condition, a}), all({negate(condition), b})});
  }

  // Nested selects that share an arm are one select.
  for (auto [inner, other, holds] : {std::tuple(a, b, true), std::tuple(b, a, false)}) {
    if (!inner->is(Kind::Select))
      continue;
    Expr reached = holds ? condition : negate(condition), test = inner->condition();
    if (test == reached || test == negate(reached))
      return select(reached, inner->arm(test == reached), other);
    if (inner->ifFalse() == other)
      return select(all({reached, test}), inner->ifTrue(), other);
    if (inner->ifTrue() == other)
      return select(all({reached, negate(test)}), inner->ifFalse(), other);
  }

  // A broadcast of unknown size reads `size == 1 ? 0 : i`, which is i if i < size.
  if (condition->is(Kind::Equal) && a->isInteger(0))
    for (unsigned k : {0, 1})
      if (condition->operand(k)->isInteger(1) && isBelow(b, condition->operand(1 - k)))
        return b;

  // `x > c ? x : c` is a maximum.
  if (condition->is(Kind::Compare) && condition->lhs() == a && condition->rhs() == b &&
      b->is(Kind::Real) && !std::isnan(b->real)) {
    const CmpFPredicate predicate = condition->predicate();
    if (evaluateComparison(predicate, 1, 0) && !evaluateComparison(predicate, 0, 1)) {
      const Kind kind = evaluateComparison(predicate, NAN, 0) ? Kind::Max : Kind::MaxNum;
      Expr maximum = apply(kind, a, b);
      return maximum->is(kind) && maximum->lhs() == a
                 ? make(kind, a->type, {a, b}, static_cast<int64_t>(predicate))
                 : maximum;
    }
  }
  if (condition->is(Kind::Compare) && condition->lhs() == b && condition->rhs() == a &&
      a->is(Kind::Real) && !b->is(Kind::Real))
    return select(negate(condition), b, a);

  return make(Kind::Select, a->type, {condition, a, b});
}

} // namespace mlir::flash
