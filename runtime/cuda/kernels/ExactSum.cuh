// Adding to an ExactSum from any thread, and reading it when all have done so.
#ifndef FLASHRT_CUDA_KERNELS_EXACTSUM_CUH
#define FLASHRT_CUDA_KERNELS_EXACTSUM_CUH

#include "Arguments.h"
#include "Instructions.cuh"

namespace flashrt::cuda {

/// A float's 24 bits lie across two digits. Nothing is carried here, so no thread waits for
/// another.
FLASHRT_DEVICE void addExactly(ExactSum &sum, float term) {
  constexpr int kBits = ExactSum::kDigitBits;
  if (!isfinite(term)) {
    atomicAdd(&sum.nonFinite, term);
    return;
  }
  const uint32_t bits = __float_as_uint(fabsf(term)), exponent = max(bits >> 23, 1U) - 1;
  const int64_t size = int64_t{bits - (exponent << 23)} << exponent % kBits;
  const int64_t value = term < 0 ? -size : size;
  unsigned long long *digits = sum.digits + exponent / kBits;
  atomicAdd(digits, value & ((1 << kBits) - 1));
  atomicAdd(digits + 1, value >> kBits);
}

/// The carries leave digits of either sign, so that a higher one is never cancelled by lower ones.
FLASHRT_DEVICE float rounded(const ExactSum &sum) {
  constexpr int kBits = ExactSum::kDigitBits;
  double total = 0, unit = 0x1p-149;
  int64_t carry = 0;
#pragma unroll 1
  for (int place = 0; place < ExactSum::kDigits; ++place, unit *= 1 << kBits) {
    const int64_t value = int64_t(sum.digits[place]) + carry;
    carry = (value + (1 << (kBits - 1))) >> kBits;
    total += double(value - carry * (1 << kBits)) * unit;
  }
  return float(total + double(carry) * unit) + sum.nonFinite;
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_EXACTSUM_CUH
