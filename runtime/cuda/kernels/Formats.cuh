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
