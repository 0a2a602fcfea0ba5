// f16 and bf16 as storage types. The conversions round to nearest even, and vectorise.
#ifndef FLASH_RUNNER_LIBRARY_SHORTFLOATS_H
#define FLASH_RUNNER_LIBRARY_SHORTFLOATS_H

#include <bit>
#include <cstdint>

namespace flashhost {

struct BFloat {
  uint16_t bits;

  BFloat() = default;
  explicit BFloat(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool isNaN = (wide & 0x7fffffff) > 0x7f800000;
    bits = isNaN ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t size = wide & 0x7fffffff;
    uint32_t narrow = (size - kBiasGap + 0xfff + (size >> 13 & 1)) >> 13;
    // Floats near one half are spaced as f16's subnormals are, so the addition does the rounding.
    if (size < std::bit_cast<uint32_t>(0x1p-14F))
      narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7ff;
    if (size >= std::bit_cast<uint32_t>(0x1p16F))
      narrow = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    bits = narrow | (wide >> 16 & 0x8000);
  }
  explicit operator float() const {
    const int32_t size = bits & 0x7fff;
    uint32_t wide = (size << 13) + (size >= 0x7c00 ? 2 * kBiasGap : kBiasGap);
    if (size < 0x400)
      wide = std::bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return std::bit_cast<float>(wide | (uint32_t{bits} & 0x8000) << 16);
  }

private:
  /// The difference of the two exponent biases, in a float's exponent field.
  static constexpr uint32_t kBiasGap = (127 - 15) << 23;
};

} // namespace flashhost

#endif // FLASH_RUNNER_LIBRARY_SHORTFLOATS_H
