// What cuTensorMapEncodeTiled writes into a CUtensorMap, whose real layout is opaque.
#pragma once

#include <cstdint>

namespace flashsim {

struct TensorMap {
  static constexpr uint64_t kMagic = 0x70614d726f736e54;
  static constexpr unsigned kMaxRank = 5, kBytes = 128, kAlignment = 64;

  uint64_t magic;
  uint64_t address;
  uint64_t sizes[kMaxRank];   ///< In elements, innermost first.
  uint64_t strides[kMaxRank]; ///< In bytes; the first is the size of an element.
  uint16_t box[kMaxRank];
  uint16_t rank;
  uint16_t swizzleBytes; ///< 32, 64 or 128; 16 for none.
  bool fillsWithNan;
};
static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

/// Where TMA and wgmma put the 16-byte chunk at `address`: its position in a row of `swizzleBytes`
/// is exclusive-ored with the number of its 128-byte line.
inline uint32_t swizzle(uint32_t address, uint32_t swizzleBytes) {
  return address ^ (address >> 3 & (swizzleBytes - 16));
}

inline const char *swizzleName(uint32_t swizzleBytes) {
  return swizzleBytes == 128  ? "128B swizzle"
         : swizzleBytes == 64 ? "64B swizzle"
         : swizzleBytes == 32 ? "32B swizzle"
                              : "no swizzle";
}

} // namespace flashsim
