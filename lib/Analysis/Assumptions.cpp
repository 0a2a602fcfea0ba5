// Where arithmetic on positions may be taken as exact.
//
// `j <= i + past` is a causal mask only if the sum does not wrap, and `float(i) - float(j)` is a
// distance only if floats hold both. With dynamic sizes or run-time offsets neither can be proved.
// So they are assumed, and whoever changes the IR on that ground has it checked at run time.
#include "flash/Analysis/ExprBuilder.h"

#include <cmath>

namespace mlir::flash {

/// The width of the widest signed integer that a type holds exactly: 25 bits for f32.
static unsigned exactBits(Type type) {
  if (auto real = dyn_cast<FloatType>(type))
    return real.getFPMantissaWidth() + 1;
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

/// Large factors, and factors on data, are the mark of a hash, which means to wrap.
static bool looksLikePosition(Expr n) {
  auto isModest = [](int64_t factor) { return llvm::AbsoluteValue(factor) <= 1 << 24; };
  const Polynomial sum(n);
  return isModest(sum.constant) && llvm::all_of(sum.terms, [&](Polynomial::Term term) {
           if (!term.monomial->readsData)
             return isModest(term.coefficient);
           return llvm::AbsoluteValue(term.coefficient) == 1 && !term.monomial->is(Kind::Product);
         });
}

bool ExprBuilder::fits(Expr n, Type type) {
  const unsigned bits = exactBits(type);
  const double half = std::ldexp(1.0, static_cast<int>(bits) - 1);
  if (n->bounds.lo >= -half && n->bounds.hi < (isa<FloatType>(type) ? half + 1 : half))
    return true;

  // Where the bounds are the true range, they have just shown that it does not fit.
  const bool isOpen = n->readsData || findNode(n, [](Expr e) {
                        return e->is(Kind::Dim) || (e->is(Kind::Var) && !e->extent()->isConstant());
                      });
  // An offset may well pass 2^24, where f32 starts to round it, but the length of an axis hardly.
  if (!isOpen || !looksLikePosition(n) || bits < (n->readsData ? 32 : 25))
    return false;
  if (std::abs(static_cast<double>(Polynomial(n).constant)) > half / 16) // Little room is left.
    return false;
  if (!n->readsData && bits > 53) // Sizes count elements that are in memory.
    return true;
  if (assumed)
    assumed->push_back({n, type});
  return assumed;
}

Expr ExprBuilder::asPosition(Expr a) {
  Operation *op = a->prototype;
  if (!isa_and_nonnull<arith::AddIOp, arith::SubIOp>(op) || a->depth > 8)
    return a;
  Expr x = asPosition(a->lhs()), y = asPosition(a->rhs());
  Expr exact = isa<arith::AddIOp>(op) ? add(x, y) : sub(x, y);
  return looksLikePosition(x) && looksLikePosition(y) && fits(exact, op->getResult(0).getType())
             ? exact
             : a;
}

Expr ExprBuilder::violation(Assumption assumption) {
  const int64_t lowest = llvm::minIntN(exactBits(assumption.type));
  auto reachesLimit = [&](Expr n) {
    Polynomial excess(mul(least(mul(n, -1)), -1));
    // Below the lowest i64 no constant is left, so the last few values count as violations too.
    if (llvm::AddOverflow(excess.constant, lowest, excess.constant))
      excess.constant = lowest;
    return nonNegative(sum(excess));
  };
  return any({reachesLimit(assumption.value), reachesLimit(sub(integer(-1), assumption.value))});
}

} // namespace mlir::flash
