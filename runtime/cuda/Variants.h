// The choice among the compiled forward kernels.
#ifndef FLASHRT_CUDA_VARIANTS_H
#define FLASHRT_CUDA_VARIANTS_H

#include "common/Problem.h"
#include "cuda/Card.h"
#include "cuda/kernels/Tilings.h"

namespace flashrt::cuda {

/// A row of the table of capabilities, with the code that serves it.
struct Family {
  const Kernel &capabilities;
  const char *f16Image;
  const char *bf16Image;
};

struct Variant {
  const char *name;
  const Family &family;
  Tiling tiling;

  bool isPlain() const;
  bool isHopper() const;
  int sharedBytes() const;
  const char *image(flashrt_dtype dtype) const {
    return dtype == FLASHRT_BF16 ? family.bf16Image : family.f16Image;
  }
};

/// Picks the fastest kernel that can run the problem on the card. If the environment variable
/// FLASHRT_CUDA_KERNEL is set, a kernel whose name contains its value wins whenever it can run.
Status chooseVariant(const Problem &problem, const CardProperties &card, const Variant *&chosen);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_VARIANTS_H
