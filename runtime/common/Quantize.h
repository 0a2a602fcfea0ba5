// The arithmetic of an 8-bit cache, as flashrt/tokens.h defines it. The host and the card both run
// this, and so store the same bits.
#ifndef FLASHRT_COMMON_QUANTIZE_H
#define FLASHRT_COMMON_QUANTIZE_H

#include "common/Problem.h"

#include <cstring>

namespace flashrt {

template <typename To, typename From>
FLASHRT_HOST_DEVICE To bitsAs(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// The bits of |x|. As integers they are in the order of size, with NaN above infinity.
FLASHRT_HOST_DEVICE int32_t sizeBits(float x) { return bitsAs<int32_t>(x) & 0x7fffffff; }

FLASHRT_HOST_DEVICE bool isFinite(float x) { return sizeBits(x) < 0x7f800000; }

/// x, or `limit` with its sign if it is larger.
FLASHRT_HOST_DEVICE float saturate(float x, float limit) {
  const int32_t size = sizeBits(x), kept = size < sizeBits(limit) ? size : sizeBits(limit);
  return bitsAs<float>(bitsAs<int32_t>(x) - size + kept);
}

struct Int8Code {
  static constexpr float greatest = 127;
  static constexpr uint8_t ofNonFinite = 0;

  /// Floats near 1.5 * 2^23 are 1 apart, so the addition rounds, and leaves the low bits.
  static FLASHRT_HOST_DEVICE uint8_t encode(float x) { return bitsAs<uint32_t>(x + 0x1.8p23F); }
};

struct Float8Code {
  static constexpr float greatest = 448;
  static constexpr uint8_t ofNonFinite = 0x7f;

  static FLASHRT_HOST_DEVICE uint8_t encode(float x) {
    const int32_t size = sizeBits(x);
    const int32_t normal = (size - ((127 - 7) << 23) + 0x7ffff + (size >> 20 & 1)) >> 20;
    // Floats near 2^14 are 2^-9 apart, as the subnormals are.
    const int32_t small = bitsAs<int32_t>(bitsAs<float>(size) + 0x1p14F);
    return (size < sizeBits(0x1p-6F) ? small : normal) | (bitsAs<uint32_t>(x) >> 24 & 0x80);
  }
};

/// Calls `visit` with the code of an 8-bit type.
template <typename Visit>
FLASHRT_HOST_DEVICE void withCode(flashrt_dtype dtype, const Visit &visit) {
  if (dtype == FLASHRT_I8)
    visit(Int8Code{});
  else
    visit(Float8Code{});
}

/// The scale of a row, from the greatest of its sizeBits().
template <typename Code>
FLASHRT_HOST_DEVICE float scaleFor(int32_t greatestBits) {
  return bitsAs<float>(greatestBits) / Code::greatest;
}

template <typename Code>
FLASHRT_HOST_DEVICE uint8_t quantize(float x, float scale) {
  const uint8_t code = Code::encode(saturate(x / scale, Code::greatest));
  if (!isFinite(x))
    return Code::ofNonFinite;
  return scale != 0 && isFinite(scale) ? code : 0;
}

} // namespace flashrt

#endif // FLASHRT_COMMON_QUANTIZE_H
