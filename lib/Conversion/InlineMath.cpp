// Each function reduces its argument to a small range, and sums a Taylor series there. Most work in
// f64, which keeps them short, and makes them exact where a model may count on it: floor(log2(8))
// is 3, and 10^5 is 100000. Upstream's polynomials for these are not accurate enough.
#include "InlineMath.h"

#include "flash/Dialect/Functions.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::flash;
using std::numbers::e, std::numbers::ln2, std::numbers::log2e, std::numbers::pi,
    std::numbers::sqrt2;

namespace {

/// Arithmetic in one float type.
class Formulas {
public:
  Formulas(Emitter &emit, FloatType type)
      : emit(emit), type(type), bits(emit.getIntegerType(type.getWidth())) {}

  Value number(double x) { return arith::ConstantOp::create(emit, emit.getFloatAttr(type, x)); }
  Value times(Value x, double factor) { return emit.mul(x, number(factor)); }

  Value log(Value x, double base);
  Value log1p(Value x);
  Value smallPower(Value x, double exponent);

  // These need f64, and arguments that f32 holds.
  Value exp2(Value x, double minus = 0);
  Value power(Value x, Value y);
  Value sin(Value x);
  Value cos(Value x);
  Value atan(Value x);
  Value atan2(Value y, Value x);
  Value cosOfSin(Value x);
  Value exp(Value x, double minus = 0) { return exp2(times(x, log2e), minus); }
  Value asinh(Value x);

private:
  Value abs(Value x) { return math::AbsFOp::create(emit, x); }
  Value is(Value x, double constant) { return emit.equal(x, number(constant)); }
  Value isWhole(Value x) { return emit.equal(math::FloorOp::create(emit, x), x); }
  Value fraction(Value x) { return emit.sub(x, math::RoundEvenOp::create(emit, x)); }
  Value toBits(Value x) { return emit.createOrFold<arith::BitcastOp>(emit.getLoc(), bits, x); }
  Value fromBits(Value n) { return arith::BitcastOp::create(emit, type, n); }
  Value fractionWidth() {
    return arith::ConstantIntOp::create(emit, bits, type.getFPMantissaWidth() - 1);
  }

  /// The sum of `coefficient(k) * x^k` for k below `terms`.
  Value series(Value x, int terms, function_ref<double(int)> coefficient);
  Value toTurns(Value radians);
  Value sinOfTurns(Value turns);

  Emitter &emit;
  FloatType type;
  IntegerType bits;
};

} // namespace

static double factorial(int n) { return std::tgamma(n + 1); }

Value Formulas::series(Value x, int terms, function_ref<double(int)> coefficient) {
  Value sum = number(coefficient(terms - 1));
  for (int k = terms - 2; k >= 0; --k)
    sum = emit.add(emit.mul(sum, x), number(coefficient(k)));
  return sum;
}

// With x = m 2^e and m between sqrt(1/2) and sqrt(2), t = (m - 1) / (m + 1) is at most 0.172, and
//
//   log x = e log 2 + 2 (t + t^3 / 3 + t^5 / 5 + ...)
//
// Five terms leave out 2e-9 of the series, and seven 1e-12.
Value Formulas::log(Value x, double base) {
  const Value one = number(1), zero = number(0), isSubnormal = emit.less(x, number(0x1p-126));
  const Value word = toBits(emit.select(isSubnormal, times(x, 0x1p24), x));
  const Value octave =
      arith::ShRSIOp::create(emit, emit.sub(word, toBits(number(sqrt2 / 2))), fractionWidth());
  const Value m = fromBits(emit.sub(word, arith::ShLIOp::create(emit, octave, fractionWidth())));
  const Value exponent = emit.sub(emit.convert(emit.convert(octave, emit.getI32Type()), type),
                                  emit.select(isSubnormal, number(24), zero));

  const Value t = emit.div(emit.sub(m, one), emit.add(m, one));
  const Value odd = series(emit.mul(t, t), type.isF64() ? 7 : 5,
                           [&](int k) { return 2 / ((2 * k + 1) * std::log(base)); });
  const Value log = emit.add(times(exponent, ln2 / std::log(base)), emit.mul(t, odd));
  return emit.select(emit.less(zero, x), emit.select(is(x, INFINITY), x, log),
                     emit.select(is(x, 0), number(-INFINITY), number(NAN)));
}

// The factor x / (u - 1) undoes the rounding of u = 1 + x.
Value Formulas::log1p(Value x) {
  const Value u = emit.add(number(1), x);
  const Value corrected = emit.mul(log(u, e), emit.div(x, emit.sub(u, number(1))));
  return emit.select(emit.either(is(u, 1), is(x, INFINITY)), x, corrected);
}

// x^2.5 = sqrt(x) * x * x. A power ignores the sign of an infinity or a zero, and a root does not.
Value Formulas::smallPower(Value x, double exponent) {
  Value product = number(1);
  if (exponent != std::trunc(exponent)) {
    x = emit.select(emit.either(is(x, 0), is(x, -INFINITY)), abs(x), x);
    product = math::SqrtOp::create(emit, x);
  }
  for (int factors = static_cast<int>(std::abs(exponent)); factors > 0; --factors)
    product = emit.mul(product, x);
  return exponent < 0 ? emit.div(number(1), product) : product;
}

// atan z = pi / 4 + atan((z - 1) / (z + 1)) = pi / 2 + atan(-1 / z), so one of the three has an
// argument within tan(pi / 8). There nine terms leave out 7e-9 of the series.
Value Formulas::atan(Value x) {
  const Value z = abs(x), one = number(1);
  const Value isLow = emit.less(z, number(sqrt2 - 1)), isHigh = emit.less(number(sqrt2 + 1), z);
  const auto choose = [&](Value low, Value middle, Value high) {
    return emit.select(isLow, low, emit.select(isHigh, high, middle));
  };
  const Value t =
      emit.div(choose(z, emit.sub(z, one), number(-1)), choose(one, emit.add(z, one), z));
  const Value odd = series(emit.mul(t, t), 9, [](int k) { return std::pow(-1, k) / (2 * k + 1); });
  const Value start = choose(number(0), number(pi / 4), number(pi / 2));
  return math::CopySignOp::create(emit, emit.add(start, emit.mul(t, odd)), x);
}

// 2^x - minus. With x = n + r and |r| at most 1/2, eight terms leave out 5e-10 of 2^r - 1.
Value Formulas::exp2(Value x, double minus) {
  x = emit.max(emit.min(x, number(200)), number(-200));
  // Adding this rounds x to n, which is then in the sum's last bits.
  const Value rounder = number(0x1.8p52), sum = emit.add(x, rounder);
  const Value r = emit.sub(x, emit.sub(sum, rounder));
  const Value scale = fromBits(
      emit.add(arith::ShLIOp::create(emit, toBits(sum), fractionWidth()), toBits(number(1))));
  const Value growth =
      emit.mul(r, series(r, 8, [](int k) { return std::pow(ln2, k + 1) / factorial(k + 1); }));
  return emit.add(emit.mul(scale, growth), emit.sub(scale, number(minus)));
}

Value Formulas::power(Value x, Value y) {
  const Value size = emit.select(emit.either(is(y, 0), is(abs(x), 1)), number(1),
                                 exp2(emit.mul(y, log(abs(x), 2))));
  const Value isOdd = emit.all({isWhole(y), emit.negate(isWhole(times(y, 0.5)))});
  const Value isComplex =
      emit.all({emit.less(number(-INFINITY), x), emit.less(x, number(0)), emit.negate(isWhole(y))});
  return emit.select(isComplex, number(NAN),
                     emit.select(isOdd, math::CopySignOp::create(emit, size, x), size));
}

// x / 2 pi, less the nearest integer. Each piece of 1 / 2 pi has 28 bits, so its product with x is
// exact, and whole turns can be dropped from it. Seven pieces reach past the largest f32.
Value Formulas::toTurns(Value radians) {
  Value turns = number(0);
  for (double piece : {0x28BE60Dp-28, 0xB939105p-56, 0x4A7F09Dp-84, 0x5F47D4Dp-112, 0x377036Dp-140,
                       0x8A5664Fp-168, 0x10E4107p-196})
    turns = emit.add(turns, fraction(times(radians, piece)));
  return fraction(turns);
}

// For at most a quarter of a turn, where seven terms leave out 7e-10.
Value Formulas::sinOfTurns(Value turns) {
  const Value x = times(turns, 2 * pi);
  return emit.mul(
      x, series(emit.mul(x, x), 7, [](int k) { return std::pow(-1, k) / factorial(2 * k + 1); }));
}

Value Formulas::sin(Value x) {
  const Value turns = toTurns(x), nearer = emit.min(abs(turns), emit.sub(number(0.5), abs(turns)));
  return sinOfTurns(math::CopySignOp::create(emit, nearer, turns));
}

Value Formulas::cos(Value x) { return sinOfTurns(emit.sub(number(0.25), abs(toTurns(x)))); }

Value Formulas::atan2(Value y, Value x) {
  // The quotient of two zeros, or of two infinities, is NaN.
  const Value ratio =
      emit.select(emit.equal(abs(y), abs(x)), emit.select(is(y, 0), number(0), number(1)),
                  emit.div(abs(y), abs(x)));
  const Value angle = atan(ratio), isLeft = emit.less(toBits(x), emit.zero(bits));
  return math::CopySignOp::create(emit, emit.select(isLeft, emit.sub(number(pi), angle), angle), y);
}

Value Formulas::cosOfSin(Value x) {
  return math::SqrtOp::create(emit, emit.sub(number(1), emit.mul(x, x)));
}

// log(|x| + sqrt(x^2 + 1)), written so that a small x keeps its digits.
Value Formulas::asinh(Value x) {
  const Value square = emit.mul(x, x), one = number(1);
  const Value rise =
      emit.div(square, emit.add(one, math::SqrtOp::create(emit, emit.add(one, square))));
  const Value size = log1p(emit.add(abs(x), rise));
  return emit.select(is(abs(x), INFINITY), x, math::CopySignOp::create(emit, size, x));
}

/// Whether the op's result is later rounded to a whole number or compared, as for a bucket. Its
/// last digit can then decide much more than itself.
static bool isDecisive(Operation *op) {
  SetVector<Operation *> later;
  getForwardSlice(op, &later);
  return llvm::any_of(
      later, llvm::IsaPred<arith::CmpFOp, arith::FPToSIOp, arith::FPToUIOp, math::CeilOp,
                           math::FloorOp, math::RoundEvenOp, math::RoundOp, math::TruncOp>);
}

/// The op's value, in whichever type suits its formula; or null.
static Value emitFormula(Emitter &emit, Operation *op) {
  const Value x = op->getOperand(0), y = op->getOperands().back();
  Formulas single(emit, emit.getF32Type()), wide(emit, emit.getF64Type());
  const auto widen = [&](Value value) { return emit.convert(value, emit.getF64Type()); };
  if (const std::optional<double> exponent = getSmallExponent(op))
    return x.getType().isF64() ? wide.smallPower(x, *exponent)
                               : single.smallPower(emit.toF32(x), *exponent);
  if (x.getType().isF64())
    return nullptr;
  if (isa<math::LogOp, math::Log1pOp>(op) && !isDecisive(op))
    return isa<math::LogOp>(op) ? single.log(emit.toF32(x), e) : single.log1p(emit.toF32(x));
  const auto opposite = [&] { return wide.times(widen(x), -1); };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::LogOp) { return wide.log(widen(x), e); })
      .Case([&](math::Log1pOp) { return wide.log1p(widen(x)); })
      .Case([&](math::Log2Op) { return wide.log(widen(x), 2); })
      .Case([&](math::Log10Op) { return wide.log(widen(x), 10); })
      .Case([&](math::Exp2Op) { return wide.exp2(widen(x)); })
      .Case([&](math::ExpM1Op) { return wide.exp(widen(x), /*minus=*/1); })
      .Case<math::PowFOp, math::FPowIOp>([&](auto) { return wide.power(widen(x), widen(y)); })
      .Case([&](math::SinOp) { return wide.sin(widen(x)); })
      .Case([&](math::CosOp) { return wide.cos(widen(x)); })
      .Case([&](math::TanOp) { return emit.div(wide.sin(widen(x)), wide.cos(widen(x))); })
      .Case([&](math::AsinOp) { return wide.atan2(widen(x), wide.cosOfSin(widen(x))); })
      .Case([&](math::AcosOp) { return wide.atan2(wide.cosOfSin(widen(x)), widen(x)); })
      .Case([&](math::AtanOp) { return wide.atan(widen(x)); })
      .Case([&](math::Atan2Op) { return wide.atan2(widen(x), widen(y)); })
      .Case([&](math::SinhOp) {
        return wide.times(emit.sub(wide.exp(widen(x), 1), wide.exp(opposite(), 1)), 0.5);
      })
      .Case([&](math::CoshOp) {
        return wide.times(emit.add(wide.exp(widen(x)), wide.exp(opposite())), 0.5);
      })
      .Case([&](math::AsinhOp) { return wide.asinh(widen(x)); })
      .Default(nullptr);
}

void flash::inlineMath(Operation *root) {
  root->walk([](Operation *op) {
    if (!isa_and_present<math::MathDialect>(op->getDialect()))
      return;
    Emitter emit(OpBuilder(op), op);
    if (Value value = emitFormula(emit, op)) {
      // Only f32 converts to the 16-bit types on every target.
      const Type type = op->getResult(0).getType();
      op->replaceAllUsesWith(
          ValueRange(type.isF64() ? value : emit.convert(emit.toF32(value), type)));
      op->erase();
    }
  });
}
