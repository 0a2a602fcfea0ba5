// cvt. Common conversions are one step; the others pass through f32, f64 or a 64-bit integer.

#include "instructions/Lanewise.h"
#include "machine/Simd.h"

#include <cmath>
#include <limits>

namespace flashsim {
namespace {

/// `mode` is the element.
template <bool BFloat>
void widenHalf(Warp &warp, const Instruction &in, LaneMask mask) {
  Plane result;
  for (int lane = 0; lane < kLanes; lane += simd::kWidth) {
    const auto words = simd::load<simd::Words>(warp.lanes(in.operands[1]) + lane);
    simd::store(result.lanes + lane, simd::widen<BFloat>(words, in.mode));
  }
  warp.write(in.operands[0], result.lanes, mask);
}

void packF16(Warp &warp, const Instruction &in, LaneMask mask) {
  Plane result;
  for (int lane = 0; lane < kLanes; lane += simd::kWidth) {
    const auto narrow = [&](Slot slot) {
      const auto floats = simd::load<simd::Floats>(warp.lanes(slot) + lane);
      return __builtin_convertvector(simd::toF16(floats), simd::Words);
    };
    simd::store(result.lanes + lane, narrow(in.operands[1]) | narrow(in.operands[2]) << 16);
  }
  warp.write(in.operands[0], result.lanes, mask);
}

uint32_t toBFloat(uint32_t bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// Rounds to odd, after which a second rounding to a narrower type is as good as a single one.
float toOddFloat(double value) {
  const float nearest = float(value);
  if (nearest == value || value != value)
    return nearest;
  const uint32_t truncated =
      std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value));
  return std::bit_cast<float>(truncated | 1);
}

template <class T>
Handler roundToWhole(Rounding rounding) {
  switch (rounding) {
  case Nearest:
    return lanewise([](T a) { return std::nearbyint(a); });
  case TowardZero:
    return lanewise([](T a) { return std::trunc(a); });
  case Down:
    return lanewise([](T a) { return std::floor(a); });
  default:
    return lanewise([](T a) { return std::ceil(a); });
  }
}

/// Saturates; NaN gives zero, or for 64 bits the sign bit alone.
template <class T>
Handler wholeToInteger(T) {
  return lanewise([](double a) -> T {
    using Limits = std::numeric_limits<T>;
    if (a != a)
      return sizeof(T) == 8 ? T(uint64_t(1) << 63) : 0;
    return a <= double(Limits::min())   ? Limits::min()
           : a >= double(Limits::max()) ? Limits::max()
                                        : T(a);
  });
}

Reg toDouble(Decoder &d, Reg value) {
  return d.compute(lanewise([](float a) { return double(a); }), {value}, true);
}

Reg extended(Decoder &d, Reg value, Type type) {
  const Reg wide = d.temporary(true);
  emitExtend(d, wide, value, type);
  return wide;
}

/// Clamps a 64-bit integer of the signedness of `from` to the range of `to`.
Reg saturated(Decoder &d, Reg value, Type from, Type to) {
  const bool isSigned = to.kind == Type::Signed;
  const uint64_t max = ~uint64_t() >> (64 - to.bits + isSigned);
  return d.compute(lanewise([](uint64_t a, uint32_t fromSigned, int64_t low, uint64_t high) {
                     return fromSigned && int64_t(a) < 0 ? uint64_t(std::max(int64_t(a), low))
                                                         : std::min(a, high);
                   }),
                   {value, d.constant(from.kind == Type::Signed), d.constant(isSigned ? ~max : 0),
                    d.constant(max)},
                   true);
}

void integerToInteger(Decoder &d, Type to, Type from) {
  const Reg result = d.result(0, to), source = d.source(1, from);
  if (d.take("sat"))
    emitExtend(d, result, saturated(d, extended(d, source, from), from, to), to);
  else if (to.bits <= from.bits)
    emitExtend(d, result, source, to);
  else if (to.bits >= (d.isWide(result) ? 64 : 32))
    emitExtend(d, result, source, from);
  else
    emitExtend(d, result, extended(d, source, from), to);
}

void integerToFloat(Decoder &d, Type to, Type from) {
  Reg source = d.source(1, from);
  if (from.bits == 8) {
    source = extended(d, source, from);
    from.bits = 32;
  }
  const Handler handler = byIntegerType(from, [&]<class T>(T) {
    return to == kF32 ? lanewise([](T a) { return float(a); })
                      : lanewise([](T a) { return double(a); });
  });
  if (!to.isHalf()) {
    emitRounded(d, handler, takeRounding(d), d.result(0, to), {source});
    return;
  }
  d.expect("rn");
  const Reg odd = d.compute(lanewise([](double a) { return toOddFloat(a); }),
                            {d.compute(handler, {source}, true)});
  emitPackHalves(d, d.result(0), odd, d.constant(0), to);
}

void fromFloat(Decoder &d, Type to, Type from) {
  const bool flush = d.take("ftz"), saturate = d.take("sat") && to.isFloat(), relu = d.take("relu");
  const Reg result = d.result(0, to);
  if (from.isHalf() && to == kF32 && !flush && !saturate) {
    d.emit(from.kind == Type::BFloat ? widenHalf<true> : widenHalf<false>, {result}, {d.source(1)});
    return;
  }
  if (to.pair) { // The first source becomes the high half.
    d.expect("rn");
    const auto half = [&](size_t i) {
      return emitClamps(d, d.source(i, from), flush, saturate, relu);
    };
    emitPackHalves(d, result, half(2), half(1), to);
    return;
  }

  bool wide = from == kF64;
  Reg value = from.isHalf() ? emitWidenHalf(d, d.source(1), from, 0) : d.source(1, from);
  value = emitClamps(d, value, flush && !wide, false, false);
  if (const int whole = d.takeOneOf({"rni", "rzi", "rmi", "rpi"}); whole >= 0)
    value = d.compute((wide ? roundToWhole<double> : roundToWhole<float>)(Rounding(whole)), {value},
                      wide);

  if (to.isInteger()) {
    const Type computed{to.kind, std::max<uint8_t>(to.bits, 16)};
    value = d.compute(byIntegerType(computed, [](auto t) { return wholeToInteger(t); }),
                      {wide ? value : toDouble(d, value)}, to.bits == 64);
    if (to.bits == 8)
      value = saturated(d, extended(d, value, computed), computed, to);
    emitExtend(d, result, value, to);
  } else if (to == kF64) {
    if (saturate)
      Decoder::reject({".sat is not simulated for f64"});
    emitMove(d, result, wide ? value : toDouble(d, value), true);
  } else {
    if (wide) {
      const Reg narrow = d.temporary();
      emitRounded(d,
                  to.isHalf() ? lanewise([](double a) { return toOddFloat(a); })
                              : lanewise([](double a) { return float(a); }),
                  to.isHalf() ? Nearest : takeRounding(d), narrow, {value});
      value = narrow;
    }
    value = emitClamps(d, value, flush && wide, saturate, relu);
    d.ignore({"rn"});
    if (to.isHalf())
      emitPackHalves(d, result, value, d.constant(0), to);
    else
      emitMove(d, result, value, false);
  }
}

} // namespace

void emitExtend(Decoder &d, Reg to, Reg from, Type type) {
  const bool wide = d.isWide(to), isSigned = type.kind == Type::Signed;
  if (type.bits == 64 || (type.bits == 32 && !wide)) {
    emitMove(d, to, from, wide);
    return;
  }
  const Handler handler = byWidth(wide ? kB64 : kB32, [&]<class T>(T) {
    return isSigned ? lanewise([](uint32_t a, uint32_t spare) {
      return T(int32_t(a << spare) >> spare);
    })
                    : lanewise([](uint32_t a, uint32_t spare) { return T(a << spare >> spare); });
  });
  d.emit(handler, {to}, {from, d.constant(32 - type.bits)});
}

Reg emitWidenHalf(Decoder &d, Reg from, Type type, int element) {
  const Reg to = d.temporary();
  d.emit(type.kind == Type::BFloat ? widenHalf<true> : widenHalf<false>, {to}, {from}).mode =
      element;
  return to;
}

void emitPackHalves(Decoder &d, Reg to, Reg low, Reg high, Type type) {
  const Handler packBFloat =
      lanewise([](uint32_t a, uint32_t b) { return toBFloat(a) | toBFloat(b) << 16; });
  d.emit(type.kind == Type::BFloat ? packBFloat : packF16, {to}, {low, high});
}

bool decodeConvert(Decoder &d) {
  if (d.opcode() != "cvt")
    return false;
  const Type to = d.takeType(), from = d.takeType();
  if (from.isFloat())
    fromFloat(d, to, from);
  else if (to.isFloat())
    integerToFloat(d, to, from);
  else
    integerToInteger(d, to, from);
  return true;
}

} // namespace flashsim
