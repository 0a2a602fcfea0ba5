// What the ops of the arith and math dialects mean as expressions.
#include "flash/Analysis/ExprBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

namespace mlir::flash {

/// Whether a polynomial is too long to be worth keeping as one.
static bool isUnwieldy(Expr n) {
  return n->operands.size() > kMaxBranches || llvm::any_of(n->operands, [](Expr monomial) {
           return monomial->is(Kind::Product) && monomial->operands.size() > 8;
         });
}

static Expr importComparison(ExprBuilder &b, arith::CmpIPredicate predicate, Expr x, Expr y) {
  using enum arith::CmpIPredicate;
  const bool signsAgree = b.isNonNegative(x) && b.isNonNegative(y);
  switch (predicate) {
  case eq:
    return b.equal(x, y);
  case ne:
    return b.negate(b.equal(x, y));
  case ult:
  case ule:
  case ugt:
  case uge:
    if (!signsAgree)
      return nullptr;
    break;
  default:
    break;
  }
  if (predicate == sgt || predicate == ugt || predicate == sle || predicate == ule)
    std::swap(x, y);
  const bool strict = predicate == slt || predicate == ult || predicate == sgt || predicate == ugt;
  return strict ? b.less(x, y) : b.negate(b.less(x, y));
}

static Expr importLogic(ExprBuilder &b, Operation *op, ArrayRef<Expr> in) {
  auto differ = [&] { return b.select(in[1], b.negate(in[0]), in[0]); };
  const Type type = op->getResult(0).getType();
  return TypeSwitch<Operation *, Expr>(op)
      .Case<arith::AndIOp, arith::MulIOp, arith::MinUIOp>([&](auto) { return b.all(in); })
      .Case<arith::OrIOp, arith::MaxUIOp>([&](auto) { return b.any(in); })
      .Case([&](arith::XOrIOp) { return differ(); })
      .Case([&](arith::CmpIOp cmp) -> Expr {
        if (cmp.getPredicate() == arith::CmpIPredicate::eq)
          return b.negate(differ());
        return cmp.getPredicate() == arith::CmpIPredicate::ne ? differ() : nullptr;
      })
      .Case<arith::ExtUIOp, arith::IndexCastUIOp>([&](auto) -> Expr {
        const bool fits = type.isIndex() || type.getIntOrFloatBitWidth() <= 64;
        return fits ? b.select(in[0], b.integer(1), b.integer(0)) : nullptr;
      })
      .Case([&](arith::UIToFPOp) { return b.select(in[0], b.real(1, type), b.real(0, type)); })
      .Default(nullptr);
}

Expr ExprBuilder::importInteger(Operation *op, ArrayRef<Expr> in) {
  const Type type = op->getResult(0).getType();
  if (auto cmp = dyn_cast<arith::CmpIOp>(op))
    return importComparison(*this, cmp.getPredicate(), in[0], in[1]);
  if (isa<arith::SIToFPOp>(op) || (isa<arith::UIToFPOp>(op) && isNonNegative(in[0])))
    return toFloat(in[0], type);
  if (typeOfValues(type) != indexType)
    return nullptr;

  // Arithmetic on data alone gains nothing by an assumption.
  auto cannotWrap = [&](Expr exact) {
    const llvm::SaveAndRestore scope(assumed, exact->isPosition ? assumed : nullptr);
    return !isUnwieldy(exact) && fits(exact, type);
  };
  Expr x = in.front(), y = in.back();
  if (Expr cases = distribute(x, y, [&](Expr p, Expr q) {
        return import(op, ArrayRef<Expr>{p, q}.take_front(in.size()));
      }))
    return cases;
  if (x->isConstant() && y->isConstant() && isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)) {
    const int64_t p = x->integer(), q = y->integer();
    return integer(isa<arith::AndIOp>(op) ? p & q : isa<arith::OrIOp>(op) ? p | q : p ^ q);
  }

  const bool offsets = x->isPosition || y->isPosition;
  auto term = [&](Expr e) { return offsets ? asPosition(e) : e; };
  auto quotient = [&](bool floors) -> Expr {
    if (y->is(Kind::Integer) && y->integer() > 0 && (floors || isNonNegative(x)))
      return floorDiv(x, y);
    // Dividing by zero is undefined, so a size that divides is positive.
    return y->isPosition && isNonNegative(x) && isNonNegative(y) ? floorDiv(x, y) : nullptr;
  };
  // Coefficients that wrapped could pass for small ones.
  auto isLarge = [](int64_t n) { return n < -(int64_t(1) << 31) || n > int64_t(1) << 31; };
  const bool large = llvm::any_of(x->numbers, isLarge) || llvm::any_of(y->numbers, isLarge);

  Expr exact = TypeSwitch<Operation *, Expr>(op)
                   .Case([&](arith::AddIOp) { return add(term(x), term(y)); })
                   .Case([&](arith::SubIOp) { return sub(term(x), term(y)); })
                   .Case([&](arith::MulIOp) { return large ? nullptr : mul(x, y); })
                   .Case([&](arith::FloorDivSIOp) { return quotient(true); })
                   .Case<arith::DivSIOp, arith::DivUIOp>([&](auto) { return quotient(false); })
                   .Case<arith::RemSIOp, arith::RemUIOp>([&](auto) {
                     Expr whole = quotient(false);
                     return whole ? sub(x, mul(whole, y)) : nullptr;
                   })
                   .Case<arith::ExtUIOp, arith::IndexCastUIOp>(
                       [&](auto) { return isNonNegative(x) ? x : nullptr; })
                   .Case<arith::TruncIOp, arith::IndexCastOp>([&](auto) { return x; })
                   .Default(nullptr);
  const bool widens = isa<arith::ExtSIOp>(op) ||
                      (isa<arith::IndexCastOp>(op) && (type.isIndex() || type.isInteger(64)));
  if (widens)
    return x;
  if (exact)
    return cannotWrap(exact) ? exact : nullptr;

  // These cannot leave the range of their operands.
  if (isa<arith::MaxSIOp, arith::MinSIOp>(op)) {
    auto wins = [&](Expr p, Expr q) { return isa<arith::MaxSIOp>(op) ? less(q, p) : less(p, q); };
    return wins(x, y)->isFalse() ? y : select(wins(y, x), y, x);
  }
  if (isa<math::AbsIOp>(op) && cannotWrap(mul(x, -1)))
    return select(less(x, integer(0)), mul(x, -1), x);
  return nullptr;
}

Expr ExprBuilder::importFloat(Operation *op, ArrayRef<Expr> in) {
  const Type type = op->getResult(0).getType();
  Expr x = in.front(), y = in.back();
  auto fold = [&](double (*function)(double)) {
    return x->is(Kind::Real) ? real(function(x->real), type) : nullptr;
  };
  return TypeSwitch<Operation *, Expr>(op)
      .Case([&](arith::AddFOp) { return apply(Kind::Add, x, y); })
      .Case([&](arith::SubFOp) { return apply(Kind::Add, x, apply(Kind::Neg, y)); })
      .Case([&](arith::NegFOp) { return apply(Kind::Neg, x); })
      .Case([&](arith::MulFOp) { return apply(Kind::Mul, x, y); })
      .Case([&](arith::DivFOp) { return apply(Kind::Div, x, y); })
      .Case([&](arith::MaximumFOp) { return apply(Kind::Max, x, y); })
      .Case([&](arith::MaxNumFOp) { return apply(Kind::MaxNum, x, y); })
      .Case([&](arith::MinimumFOp) -> Expr {
        if (!x->isChoice || !y->isChoice)
          return nullptr;
        return apply(Kind::Neg, apply(Kind::Max, apply(Kind::Neg, x), apply(Kind::Neg, y)));
      })
      .Case([&](math::FmaOp) { return apply(Kind::Add, apply(Kind::Mul, x, in[1]), y); })
      .Case([&](math::ExpOp) { return apply(Kind::Exp, x); })
      .Case([&](math::Exp2Op) { return apply(Kind::Exp2, x); })
      .Case([&](math::LogOp) { return apply(Kind::Log, x); })
      .Case([&](math::TanhOp) { return apply(Kind::Tanh, x); })
      .Case([&](arith::ExtFOp) { return cast(x, type); })
      .Case(
          [&](arith::TruncFOp trunc) { return trunc.getRoundingmode() ? nullptr : cast(x, type); })
      .Case([&](arith::CmpFOp cmp) { return compare(cmp.getPredicate(), x, y); })
      .Case([&](math::IsNaNOp) { return compare(arith::CmpFPredicate::UNO, x, x); })
      .Case([&](math::SqrtOp) { return fold([](double n) { return std::sqrt(n); }); })
      .Case([&](math::RsqrtOp) { return fold([](double n) { return 1 / std::sqrt(n); }); })
      .Case([&](math::PowFOp) {
        return x->is(Kind::Real) && y->is(Kind::Real) ? real(std::pow(x->real, y->real), type)
                                                      : nullptr;
      })
      .Case([&](math::AbsFOp) {
        Expr n = exactInteger(x);
        return n ? toFloat(select(less(n, integer(0)), mul(n, -1), n), type)
                 : fold([](double n) { return std::abs(n); });
      })
      .Case<math::CeilOp, math::FloorOp>([&](auto) { return x->is(Kind::ToFloat) ? x : nullptr; })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](auto) -> Expr {
        if (typeOfValues(type) != indexType)
          return nullptr;
        if (Expr cases = distribute(x, x, [&](Expr p, Expr) { return import(op, p); }))
          return cases;
        Expr n = exactInteger(x);
        return n && fits(n, type) && (isa<arith::FPToSIOp>(op) || isNonNegative(n)) ? n : nullptr;
      })
      .Default(nullptr);
}

Expr ExprBuilder::import(Operation *op, ArrayRef<Expr> operands,
                         SmallVectorImpl<Assumption> *assumptions) {
  const llvm::SaveAndRestore scope(assumed, assumptions);
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
  if (op->getNumResults() != 1 || op->getNumRegions() != 0 || !isMemoryEffectFree(op) ||
      !isScalar(op->getResult(0).getType()) || !llvm::all_of(op->getOperandTypes(), isScalar))
    return nullptr;

  // A cast through fewer than 16 bits is quantisation, which must not pass for rounding.
  auto isOrdinary = [](Type type) {
    return type.isIndex() || (type.getIntOrFloatBitWidth() <= 64 &&
                              (!isa<FloatType>(type) || type.getIntOrFloatBitWidth() >= 16));
  };
  const Type type = op->getResult(0).getType();
  Expr result = nullptr;
  Attribute value;
  if (matchPattern(op, m_Constant(&value)))
    result = constant(value);
  else if (operands.empty())
    return nullptr;
  else if (isa<arith::SelectOp>(op))
    result = select(operands[0], operands[1], operands[2]);
  else if (!isOrdinary(type) || !llvm::all_of(op->getOperandTypes(), isOrdinary))
    result = nullptr;
  else if (operands[0]->type == booleanType)
    result = importLogic(*this, op, operands);
  else if (operands[0]->type == indexType)
    result = importInteger(op, operands);
  else if (isa<FloatType>(operands[0]->type))
    result = importFloat(op, operands);
  if (result)
    return result;
  return intern(
      {.kind = Kind::Opaque, .type = typeOfValues(type), .operands = operands, .prototype = op});
}

} // namespace mlir::flash
