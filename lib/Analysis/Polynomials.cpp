// Integer expressions, kept as polynomials so that a reshape and its inverse cancel.
#include "flash/Analysis/ExprBuilder.h"

namespace mlir::flash {

// Coefficients wrap as the emitted 64-bit arithmetic would.
static int64_t plus(int64_t a, int64_t b) { return uint64_t(a) + uint64_t(b); }
static int64_t times(int64_t a, int64_t b) { return uint64_t(a) * uint64_t(b); }

static SmallVector<Expr, 4> factorsOf(Expr monomial) {
  return monomial->is(Kind::Product) ? SmallVector<Expr, 4>(monomial->operands)
                                     : SmallVector<Expr, 4>{monomial};
}

Polynomial::Polynomial(Expr e) {
  if (e->is(Kind::Integer) || e->is(Kind::Sum)) {
    constant = e->numbers.back();
    for (auto [monomial, coefficient] : llvm::zip(e->operands, e->numbers))
      terms.push_back({monomial, coefficient});
  } else {
    terms.push_back({e, 1});
  }
}

int64_t Polynomial::coefficientOf(Expr monomial) const {
  for (const Term &term : terms)
    if (term.monomial == monomial)
      return term.coefficient;
  return 0;
}

Expr ExprBuilder::sum(Polynomial polynomial) {
  llvm::sort(polynomial.terms, [](auto a, auto b) { return a.monomial->id < b.monomial->id; });
  SmallVector<Expr> monomials;
  SmallVector<int64_t> numbers;
  for (auto [monomial, coefficient] : polynomial.terms) {
    if (monomials.empty() || monomials.back() != monomial) {
      monomials.push_back(monomial);
      numbers.push_back(0);
    }
    numbers.back() = plus(numbers.back(), coefficient);
    if (numbers.back() == 0) {
      monomials.pop_back();
      numbers.pop_back();
    }
  }
  if (monomials.empty())
    return integer(polynomial.constant);
  if (monomials.size() == 1 && numbers[0] == 1 && polynomial.constant == 0)
    return monomials[0];
  numbers.push_back(polynomial.constant);
  return make(Kind::Sum, indexType, monomials, numbers);
}

Expr ExprBuilder::add(Expr a, Expr b) {
  if (a->isInteger(0) || b->isInteger(0))
    return a->isInteger(0) ? b : a;
  Polynomial total(a);
  const Polynomial other(b);
  total.terms.append(other.terms);
  total.constant = plus(total.constant, other.constant);
  return sum(std::move(total));
}

Expr ExprBuilder::sub(Expr a, Expr b) { return add(a, mul(b, -1)); }

Expr ExprBuilder::mul(Expr a, Expr b) {
  if (a->isInteger(1) || b->isInteger(1))
    return a->isInteger(1) ? b : a;
  const Polynomial x(a), y(b);
  Polynomial result;
  result.constant = times(x.constant, y.constant);
  for (auto [monomial, coefficient] : y.terms)
    result.terms.push_back({monomial, times(coefficient, x.constant)});
  for (auto [monomial, coefficient] : x.terms) {
    result.terms.push_back({monomial, times(coefficient, y.constant)});
    for (auto other : y.terms) {
      SmallVector<Expr, 4> factors = factorsOf(monomial);
      factors.append(factorsOf(other.monomial));
      llvm::sort(factors, [](Expr p, Expr q) { return p->id < q->id; });
      result.terms.push_back(
          {make(Kind::Product, indexType, factors), times(coefficient, other.coefficient)});
    }
  }
  return sum(std::move(result));
}

Expr ExprBuilder::product(ArrayRef<Expr> factors) {
  Expr result = integer(1);
  for (Expr factor : factors)
    result = mul(result, factor);
  return result;
}

/// Returns a quotient and a remainder, such that `a = quotient * divisor + remainder`. The quotient
/// takes each term that the divisor's last term divides; the remainder may be of any size.
std::pair<Expr, Expr> ExprBuilder::divideTerms(Expr a, Expr divisor) {
  const Polynomial dividend(a), by(divisor);
  const int64_t step = by.terms.empty() ? by.constant : by.terms.back().coefficient;
  if (step <= 0)
    return {integer(0), a};

  Expr quotient = integer(by.terms.empty() ? llvm::divideFloorSigned(dividend.constant, step) : 0);
  for (auto [monomial, coefficient] : dividend.terms) {
    SmallVector<Expr, 4> factors = factorsOf(monomial);
    auto cancel = [&](Expr factor) {
      auto *found = llvm::find(factors, factor);
      return found != factors.end() && factors.erase(found);
    };
    if (coefficient % step == 0 &&
        (by.terms.empty() || llvm::all_of(factorsOf(by.terms.back().monomial), cancel)))
      quotient = add(quotient, mul(product(factors), coefficient / step));
  }
  return {quotient, sub(a, mul(quotient, divisor))};
}

Expr ExprBuilder::divideExactly(Expr a, Expr divisor) {
  auto [quotient, remainder] = divideTerms(a, divisor);
  return remainder->isInteger(0) ? quotient : nullptr;
}

Expr ExprBuilder::floorDiv(Expr a, Expr divisor) {
  auto [quotient, remainder] = divideTerms(a, divisor);
  if (remainder->isInteger(0) || isBelow(remainder, divisor))
    return quotient;

  // (n * D + d) / (H * D) is n / H when d < D.
  if (divisor->is(Kind::Integer)) {
    for (auto [monomial, step] : Polynomial(remainder).terms) {
      if (step <= 1 || divisor->integer() <= step || divisor->integer() % step != 0)
        continue;
      auto [coarse, fine] = divideTerms(remainder, integer(step));
      if (isBelow(fine, integer(step)))
        return add(quotient, floorDiv(coarse, integer(divisor->integer() / step)));
    }
  }
  return add(quotient, make(Kind::FloorDiv, indexType, {remainder, divisor}));
}

Expr ExprBuilder::linearize(ArrayRef<Expr> indices, ArrayRef<Expr> extents) {
  Expr index = integer(0);
  for (auto [digit, extent] : llvm::zip_equal(indices, extents))
    index = add(mul(index, extent), digit);
  return index;
}

SmallVector<Expr> ExprBuilder::delinearize(Expr index, ArrayRef<Expr> extents) {
  SmallVector<Expr> indices(extents.size(), integer(0));
  const size_t first =
      llvm::find_if(extents, [](Expr e) { return !e->isInteger(1); }) - extents.begin();
  for (size_t axis = extents.size(); axis-- > first;) {
    // What is left for the first axis is in range because the whole index is.
    Expr outer = axis == first ? integer(0) : floorDiv(index, extents[axis]);
    indices[axis] = sub(index, mul(outer, extents[axis]));
    index = outer;
  }
  return indices;
}

Expr ExprBuilder::least(Expr a) {
  const Polynomial polynomial(a);
  Expr total = integer(polynomial.constant);
  for (auto [monomial, coefficient] : polynomial.terms) {
    SmallVector<Expr, 4> factors = factorsOf(monomial);
    if (llvm::all_of(factors, [](Expr factor) { return factor->bounds.lo >= 0; }))
      for (Expr &factor : factors)
        if (factor->is(Kind::Var))
          factor = coefficient > 0 ? integer(0) : add(factor->extent(), -1);
    total = add(total, mul(product(factors), coefficient));
  }
  return total;
}

bool ExprBuilder::isNonNegative(Expr a) {
  if (a->bounds.lo >= 0 || a->bounds.hi < 0)
    return a->bounds.lo >= 0;
  return least(a)->bounds.lo >= 0; // Intervals forget that i < S.
}

} // namespace mlir::flash
