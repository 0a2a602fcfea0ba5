// The compiled kernels, and what each can run. This part of the backend needs no CUDA toolkit, so
// that every build can say which sizes suit a card.
#ifndef FLASHRT_CUDA_VARIANTS_H
#define FLASHRT_CUDA_VARIANTS_H

#include "cuda/kernels/Tilings.h"
#include "flashrt/capabilities.h"

#include <span>

namespace flashrt::cuda {

/// In bytes.
struct SharedMemory {
  int perBlock;
  int perMultiprocessor;
};

/// The CUDA rows of the table of capabilities.
enum class Family { Hopper, Ampere, Turing, Latent, TuringLatent, Plain };

const Kernel &capabilitiesOf(Family family);

struct Variant {
  const char *name;
  Family family;
  Features features; ///< Some or all of its family's.
  Tiling tiling;
  bool widensKeys = false; ///< It is for keys and values of 8 bits, and takes no others.

  int sharedBytes() const;

  /// How many of its blocks a multiprocessor runs at once.
  int residentBlocks(SharedMemory shared) const;

  /// With fewer registers for each thread it would hang; 0 if any number will do.
  int leastRegisters() const { return family == Family::Hopper ? tiling.allRegisters() : 0; }

  /// Whether it can run such a problem, given rows that are aligned as its family needs.
  bool takes(const ProblemKind &kind, Target target, SharedMemory shared) const;

  /// A tall tiling of four warps needs a second block on its multiprocessor, whose products hide
  /// its softmax.
  bool lacksRoomToPay(SharedMemory shared) const;
};

struct BackwardVariant {
  const char *gradQuery; ///< The names of its kernels.
  const char *gradKeyValue;
  Family family;
  BackwardTiling tiling;

  /// The kernels for what is added to a score, or read by its function.
  struct Terms {
    const char *gradBias;
    const char *gradCaptures;
  };
  Terms terms() const;

  int rowSharedBytes() const; ///< Of the kernels for dQ and the terms.
  int keySharedBytes() const;

  bool takes(const ProblemKind &kind, Target target) const;
};

/// Both are in order of preference.
std::span<const Variant> variants();
std::span<const BackwardVariant> backwardVariants();

/// The tiling that runs such a problem on a card of `target`, if its rows are aligned and enough to
/// fill the card. The table of capabilities must have a kernel for it.
const Tiling &tilingOnFullCard(Target target, const ProblemKind &kind);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_VARIANTS_H
