// Float expressions. Constants fold, also case by case under a select, so that `(1 - mask) *
// lowest` and `select(mask, 0, lowest)` meet; and arithmetic on positions returns to the integers.
#include "flash/Analysis/ExprBuilder.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

namespace mlir::flash {

double roundTo(double x, Type type) {
  if (type.isF64())
    return x;
  if (type.isF32())
    return static_cast<float>(x);
  APFloat number(x);
  bool lost = false;
  number.convert(cast<FloatType>(type).getFloatSemantics(), APFloat::rmNearestTiesToEven, &lost);
  return number.convertToDouble();
}

double evaluateFloat(Kind kind, double a, double b) {
  switch (kind) {
  case Kind::Add:
    return a + b;
  case Kind::Neg:
    return -a;
  case Kind::Mul:
    return a * b;
  case Kind::Div:
    return a / b;
  case Kind::Max:
    return std::isnan(a) || std::isnan(b) ? NAN : std::max(a, b);
  case Kind::MaxNum:
    return std::fmax(a, b);
  case Kind::Exp:
    return std::exp(a);
  case Kind::Exp2:
    return std::exp2(a);
  case Kind::Log:
    return std::log(a);
  case Kind::Tanh:
    return std::tanh(a);
  case Kind::Cast:
  case Kind::ToFloat:
    return a;
  default:
    llvm_unreachable("not a float operation");
  }
}

static const llvm::fltSemantics &semanticsOf(Type type) {
  return cast<FloatType>(type).getFloatSemantics();
}

Expr ExprBuilder::exactInteger(Expr a) {
  if (a->is(Kind::Real) && std::abs(a->real) < 0x1p52 && a->real == std::trunc(a->real))
    return integer(static_cast<int64_t>(a->real));
  if (!a->is(Kind::ToFloat))
    return nullptr;
  const llvm::SaveAndRestore scope(assumed, a->input()->isPosition ? assumed : nullptr);
  return fits(a->input(), a->type) ? a->input() : nullptr;
}

Expr ExprBuilder::apply(Kind kind, Expr a) {
  if (a->is(Kind::Real))
    return real(evaluateFloat(kind, a->real), a->type);
  if (Expr cases = distribute(a, integer(0), [&](Expr x, Expr) { return apply(kind, x); }))
    return cases;
  if (kind == Kind::Neg && a->is(Kind::Neg))
    return a->input();
  if (Expr position = kind == Kind::Neg ? exactInteger(a) : nullptr)
    return toFloat(mul(position, -1), a->type);
  return make(kind, a->type, a);
}

Expr ExprBuilder::apply(Kind kind, Expr a, Expr b) {
  assert(a->type == b->type && "operands differ in type");
  const Type type = a->type;
  if (a->is(Kind::Real) && b->is(Kind::Real))
    return real(evaluateFloat(kind, a->real, b->real), type);

  // A constant comes second.
  if (kind != Kind::Div && (a->isConstant() || (!b->isConstant() && a->id > b->id)))
    std::swap(a, b);
  const double identity = kind == Kind::Add ? 0 : kind == Kind::Max ? -kInfinity : 1;
  if (kind != Kind::MaxNum && b->isReal(identity))
    return a;

  // Added masks stay apart, because one may be structure and the other a bias.
  const bool addsMasks = kind == Kind::Add && a->is(Kind::Select) && b->is(Kind::Select) &&
                         a->condition() != b->condition();
  if (!addsMasks)
    if (Expr cases = distribute(a, b, [&](Expr x, Expr y) { return apply(kind, x, y); }))
      return cases;

  if (kind == Kind::Add)
    if (Expr x = exactInteger(a), y = exactInteger(b); x && y && fits(add(x, y), type))
      return toFloat(add(x, y), type);
  return make(kind, type, {a, b});
}

Expr ExprBuilder::cast(Expr a, Type type) {
  if (a->type == type)
    return a;
  if (a->is(Kind::Real))
    return real(a->real, type);
  if (Expr cases = distribute(a, integer(0), [&](Expr x, Expr) { return cast(x, type); }))
    return cases;
  if (a->is(Kind::Cast) &&
      APFloat::isRepresentableBy(semanticsOf(a->input()->type), semanticsOf(a->type)))
    return cast(a->input(), type);
  if (Expr position = exactInteger(a))
    return toFloat(position, type);
  return make(Kind::Cast, type, a);
}

Expr ExprBuilder::toFloat(Expr a, Type type) {
  if (a->is(Kind::Integer)) {
    APFloat number(semanticsOf(type));
    number.convertFromAPInt(APInt(64, a->integer(), /*isSigned=*/true), /*IsSigned=*/true,
                            APFloat::rmNearestTiesToEven);
    return real(number.convertToDouble(), type);
  }
  if (Expr cases = distribute(a, integer(0), [&](Expr x, Expr) { return toFloat(x, type); }))
    return cases;
  return make(Kind::ToFloat, type, a);
}

} // namespace mlir::flash
