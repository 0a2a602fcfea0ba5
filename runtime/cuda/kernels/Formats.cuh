// Elements whose type is known only at run time.
#ifndef FLASHRT_CUDA_KERNELS_FORMATS_CUH
#define FLASHRT_CUDA_KERNELS_FORMATS_CUH

#include "Instructions.cuh"
#include "flashrt/flashrt.h"

namespace flashrt::cuda {

struct SingleFormat {
  using Bits = float;
  static FLASHRT_DEVICE float widen(float bits) { return bits; }
  static FLASHRT_DEVICE float narrow(float value) { return value; }
};

template <Element E>
struct HalfFormat {
  using Bits = uint16_t;
  static FLASHRT_DEVICE float widen(uint16_t bits) { return widenOne<E>(bits); }
  static FLASHRT_DEVICE uint16_t narrow(float value) { return roundOne<E>(value); }
};

/// Calls `visit` with the format of `dtype`. No other device code tells floating-point types apart.
/// Images.cpp fails to compile if the runtime takes one that is missing here.
template <class Visit>
FLASHRT_DEVICE void withFormat(flashrt_dtype dtype, Visit visit) {
  if (dtype == FLASHRT_F32)
    visit(SingleFormat{});
  else if (dtype == FLASHRT_F16)
    visit(HalfFormat<Element::f16>{});
  else if (dtype == FLASHRT_BF16)
    visit(HalfFormat<Element::bf16>{});
  else
    __builtin_unreachable(); // Or what `visit` sets would count as live through a whole loop.
}

struct Int8Format {
  using Bits = int8_t;
  static FLASHRT_DEVICE float widen(int8_t bits) { return bits; }
};

/// Two f8E4M3FN, in the upper bytes of a word's halves, as two f16 that are kFloat8Unit times too
/// small. One bit down, exponent and fraction are those of such an f16, subnormals included. Adding
/// 1 to the fraction carries into the exponent's top bit just for NaN.
FLASHRT_DEVICE uint32_t float8AsHalves(uint32_t word) {
  const uint32_t sizes = (word & 0x7f007f00) >> 1;
  return word & 0x80008000 | sizes | sizes + 0x00800080 & 0x40004000;
}
constexpr float kFloat8Unit = 256;

struct Float8Format {
  using Bits = uint8_t;
  static FLASHRT_DEVICE float widen(uint8_t bits) {
    return kFloat8Unit * widenOne<Element::f16>(float8AsHalves(bits << 8));
  }
};

/// withFormat() for keys and values, which may have 8 bits.
template <class Visit>
FLASHRT_DEVICE void withCacheFormat(flashrt_dtype dtype, Visit visit) {
  if (dtype == FLASHRT_I8)
    visit(Int8Format{});
  else if (dtype == FLASHRT_F8E4M3FN)
    visit(Float8Format{});
  else
    withFormat(dtype, visit);
}

/// The element that lies `offset` elements past `base`, in memory that no kernel is writing.
template <class Format>
FLASHRT_DEVICE float loadReal(Format, const void *base, int64_t offset) {
  return Format::widen(__ldg(static_cast<const typename Format::Bits *>(base) + offset));
}

template <class Format>
FLASHRT_DEVICE void storeReal(Format, void *base, int64_t offset, float value) {
  __stwb(static_cast<typename Format::Bits *>(base) + offset, Format::narrow(value));
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_FORMATS_CUH
