// Floating-point elements to and from double, by the definition of each format.
#ifndef FLASHRT_REFERENCE_ROUNDING_H
#define FLASHRT_REFERENCE_ROUNDING_H

#include "common/Problem.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>
#include <string>

namespace flashrt::reference {

// For normal numbers these are std::ldexp(1, n) and std::ilogb(x), without the cost of a call.
inline double powerOfTwo(int n) { return std::bit_cast<double>(uint64_t(n + 1023) << 52); }
inline int exponentOf(double x) { return int(std::bit_cast<uint64_t>(x) >> 52 & 0x7ff) - 1023; }

/// A 16-bit format: a sign, an exponent and `fractionBits` of fraction.
struct ShortFloat {
  int fractionBits;

  explicit ShortFloat(flashrt_dtype dtype) : fractionBits(fractionBitsOf(dtype)) {}

  static int fractionBitsOf(flashrt_dtype dtype) {
    switch (Dtype(dtype)) {
    case FLASHRT_F16:
      return 10;
    case FLASHRT_BF16:
      return 7;
    case FLASHRT_F32:
    case FLASHRT_BOOL:
    case FLASHRT_I32:
    case FLASHRT_I64:
    case FLASHRT_I8:
    case FLASHRT_F8E4M3FN:
      break;
    }
    throw std::logic_error("type " + std::to_string(dtype) + " is no 16-bit float");
  }

  int infinityBits() const { return 0x7fff >> fractionBits << fractionBits; }
  int minExponent() const { return 1 - (0x3fff >> fractionBits); }

  double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int binade = std::max((magnitude >> fractionBits) - 1, 0);
    double value =
        (magnitude - (binade << fractionBits)) * powerOfTwo(binade + minExponent() - fractionBits);
    if (magnitude >= infinityBits())
      value = magnitude == infinityBits() ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -value : value;
  }

  /// Rounds to nearest, ties to even.
  uint16_t encode(double value) const {
    if (std::isnan(value))
      return 0x7fff;
    const double magnitude = std::min(std::abs(value), 1e300);
    const int exponent = std::max(exponentOf(magnitude), minExponent());
    const int steps = int(std::rint(magnitude * powerOfTwo(fractionBits - exponent)));
    const int bits = std::min(((exponent - minExponent()) << fractionBits) + steps, infinityBits());
    return uint16_t(bits | (std::signbit(value) ? 0x8000 : 0));
  }
};

/// A sign, four bits of exponent with a bias of 7, and three of fraction. All ones are NaN.
inline double decodeFloat8(uint8_t bits) {
  const int exponent = bits >> 3 & 15, fraction = bits & 7;
  const double value =
      exponent == 0 ? fraction * powerOfTwo(-9) : (8 + fraction) * powerOfTwo(exponent - 10);
  return (bits & 0x7f) == 0x7f ? NAN : bits >= 0x80 ? -value : value;
}

inline double loadReal(const void *data, flashrt_dtype dtype, int64_t offset) {
  if (dtype == FLASHRT_I8)
    return static_cast<const int8_t *>(data)[offset];
  if (dtype == FLASHRT_F8E4M3FN)
    return decodeFloat8(static_cast<const uint8_t *>(data)[offset]);
  if (dtype == FLASHRT_F32)
    return static_cast<const float *>(data)[offset];
  return ShortFloat(dtype).decode(static_cast<const uint16_t *>(data)[offset]);
}

inline void storeReal(void *data, flashrt_dtype dtype, int64_t offset, double value) {
  if (dtype == FLASHRT_F32)
    static_cast<float *>(data)[offset] = float(value);
  else
    static_cast<uint16_t *>(data)[offset] = ShortFloat(dtype).encode(value);
}

} // namespace flashrt::reference

#endif // FLASHRT_REFERENCE_ROUNDING_H
