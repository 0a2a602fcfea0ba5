// Floating-point arithmetic. f16 and bf16 are widened, computed in f32 and rounded back. The
// `.approx` instructions are as good as f32 allows, which is better than a card's, unless
// --worst-rounding is given.

#include "Settings.h"
#include "instructions/Lanewise.h"
#include "instructions/WorstRounding.h"

#include <cfenv>
#include <cmath>
#include <limits>

namespace flashsim {
namespace {

template <class T>
T flushed(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? std::copysign(T(), value) : value;
}

/// Within two units in the last place, and without a call, so that it vectorises.
float exp2Approx(float x) {
  const float above = x > -160.0f ? x : -160.0f, clamped = above < 130.0f ? above : 130.0f;
  const float whole = std::nearbyint(clamped), f = clamped - whole;
  // The series of 2^f: the coefficients are ln(2)^n / n!.
  float sum = 1.52527338e-5f;
  for (const float c : {1.54035304e-4f, 1.33335581e-3f, 9.61812911e-3f, 5.55041087e-2f,
                        2.40226507e-1f, 6.93147181e-1f, 1.0f})
    sum = sum * f + c;
  // Scaling in two steps reaches both the subnormal numbers and infinity.
  const int32_t half = int32_t(whole) >> 1, rest = int32_t(whole) - half;
  const float scaled =
      sum * std::bit_cast<float>((half + 127) << 23) * std::bit_cast<float>((rest + 127) << 23);
  return x != x ? x : scaled;
}

/// A NaN operand is ignored, and -0 is below +0.
template <class T>
T minimum(T a, T b) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const T either = std::bit_cast<T>(std::bit_cast<Bits>(a) | std::bit_cast<Bits>(b));
  return a == b ? either : a < b || std::isnan(b) ? a : b;
}

struct Operation {
  Handler handler = nullptr;
  size_t sources = 0;
};

/// With `Flush`, subnormal operands and results become zero.
template <class T, bool Flush>
Operation findOperation(std::string_view op, bool keepsNan, bool errs = false) {
  static constexpr auto in = [](T x) { return Flush ? flushed(x) : x; };
#define UNARY(result)                                                                              \
  Operation{lanewise([](T x) -> T {                                                                \
              const T a = in(x);                                                                   \
              return in(result);                                                                   \
            }),                                                                                    \
            1}
#define BINARY(result)                                                                             \
  Operation{lanewise([](T x, T y) -> T {                                                           \
              const T a = in(x), b = in(y);                                                        \
              return in(result);                                                                   \
            }),                                                                                    \
            2}
  if constexpr (sizeof(T) == 4) { // The ISA permits these errors of the `.approx` forms.
    if (errs && op == "ex2")
      return UNARY(displaced(float(std::exp2(double(a))), a, 2));
    if (errs && op == "rcp")
      return UNARY(displaced(1 / a, a, 1));
  }
  if (op == "add")
    return BINARY(a + b);
  if (op == "sub")
    return BINARY(a - b);
  if (op == "mul")
    return BINARY(a * b);
  if (op == "fma" || op == "mad")
    return {lanewise([](T a, T b, T c) { return in(std::fma(in(a), in(b), in(c))); }), 3};
  if (op == "div")
    return BINARY(a / b);
  if (op == "min")
    return keepsNan ? BINARY(a != a || b != b ? a + b : minimum(a, b)) : BINARY(minimum(a, b));
  if (op == "max")
    return keepsNan ? BINARY(a != a || b != b ? a + b : -minimum(-a, -b))
                    : BINARY(-minimum(-a, -b));
  if (op == "copysign")
    return BINARY(std::copysign(b, a));
  if (op == "abs")
    return UNARY(std::abs(a));
  if (op == "neg")
    return UNARY(-a);
  if (op == "rcp")
    return UNARY(1 / a);
  if (op == "sqrt")
    return UNARY(std::sqrt(a));
  if (op == "rsqrt")
    return UNARY(1 / std::sqrt(a));
  if constexpr (sizeof(T) == 4) {
    if (op == "ex2")
      return UNARY(exp2Approx(a));
    if (op == "lg2")
      return UNARY(std::log2(a));
    if (op == "sin")
      return UNARY(std::sin(a));
    if (op == "cos")
      return UNARY(std::cos(a));
    if (op == "tanh")
      return UNARY(std::tanh(a));
  }
  return {};
}

/// `offset` holds the handler to run, and `mode` the direction.
void runRounded(Warp &warp, const Instruction &in, LaneMask mask) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[in.mode]);
  std::bit_cast<Handler>(in.offset)(warp, in, mask);
  std::fesetround(FE_TONEAREST);
}

void emitHalf(Decoder &d, Operation operation, Type type, bool flush, bool saturate) {
  const bool relu = d.take("relu");
  if (flush && type.kind == Type::Float)
    Decoder::reject({".ftz is not simulated for f16"});
  Reg results[2] = {d.constant(0), d.constant(0)};
  for (int element = 0; element <= int(type.pair); ++element) {
    Decoder::Regs sources;
    for (size_t i = 1; i <= operation.sources; ++i)
      sources.push_back(emitWidenHalf(d, d.source(i), type, element));
    results[element] = emitClamps(d, d.compute(operation.handler, sources), false, saturate, relu);
  }
  emitPackHalves(d, d.result(0), results[0], results[1], type);
}

} // namespace

void emitRounded(Decoder &d, Handler handler, Rounding rounding, Reg result,
                 const Decoder::Regs &sources) {
  Step &step = d.emit(rounding == Nearest ? handler : runRounded, {result}, sources);
  step.mode = rounding;
  step.offset = std::bit_cast<int64_t>(handler);
}

Reg emitClamps(Decoder &d, Reg value, bool flush, bool saturate, bool relu) {
  if (flush)
    value = d.compute(lanewise([](float a) { return flushed(a); }), {value});
  if (saturate) // NaN becomes zero.
    value = d.compute(lanewise([](float a) { return a > 0 ? std::min(a, 1.0f) : 0.0f; }), {value});
  if (relu)
    value = d.compute(lanewise([](float a) { return a <= 0 ? 0.0f : a; }), {value});
  return value;
}

bool decodeFloat(Decoder &d) {
  if (!findOperation<float, false>(d.opcode(), false).handler || !d.peekType().isFloat())
    return false;
  const Type type = d.takeType();
  const bool flush = d.take("ftz"), saturate = type != kF64 && d.take("sat");
  const auto find = type == kF64 ? findOperation<double, false>
                    : flush      ? findOperation<float, true>
                                 : findOperation<float, false>;
  const bool errs = d.take("approx") && settings().worstRounding;
  const Operation operation = find(d.opcode(), d.take("NaN"), errs);
  if (!operation.handler || d.operandCount() != operation.sources + 1)
    Decoder::reject({"it is not simulated for this type and number of operands"});
  d.ignore({"full", "rn"});
  if (type.isHalf()) {
    emitHalf(d, operation, type, flush, saturate);
    return true;
  }

  Decoder::Regs sources;
  for (size_t i = 1; i <= operation.sources; ++i)
    sources.push_back(d.source(i, type));
  const Reg result = d.result(0, type), raw = saturate ? d.temporary() : result;
  emitRounded(d, operation.handler, takeRounding(d), raw, sources);
  if (saturate)
    emitMove(d, result, emitClamps(d, raw, false, true, false), false);
  return true;
}

} // namespace flashsim
