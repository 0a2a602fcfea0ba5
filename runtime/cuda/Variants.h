// The choice among the compiled kernels.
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

  const char *image(flashrt_dtype dtype) const {
    return dtype == FLASHRT_BF16 ? bf16Image : f16Image;
  }
};

struct Variant {
  const char *name;
  const Family &family;
  Tiling tiling;

  bool isPlain() const;
  bool isHopper() const;
  int sharedBytes() const;
};

struct BackwardVariant {
  const char *gradQuery; ///< The names of its kernels.
  const char *gradKeyValue;
  const char *gradBias;
  const Family &family;
  BackwardTiling tiling;

  bool isPlain() const;
  int rowSharedBytes() const; ///< Of the kernels for dQ and the bias.
  int keySharedBytes() const;
};

/// Picks the fastest kernel that can run the problem on the card. If the environment variable
/// FLASHRT_CUDA_KERNEL is set, a kernel whose name contains its value wins whenever it can run.
Status chooseVariant(const Problem &problem, const CardProperties &card, const Variant *&chosen);

/// The same for a backward problem, where the variable matters only if it is "plain".
Status chooseVariant(const Problem &problem, const CardProperties &card,
                     const BackwardVariant *&chosen);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_VARIANTS_H
