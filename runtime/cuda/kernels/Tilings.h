// Every kernel that is compiled. The device code instantiates these lists and the host
// picks from them, taking the first row that suits. Each row adds to the build time for every
// element type and card, so features stay run-time values.
#ifndef FLASHRT_CUDA_KERNELS_TILINGS_H
#define FLASHRT_CUDA_KERNELS_TILINGS_H

#include "common/Problem.h"

namespace flashrt::cuda {

struct Tiling {
  int keyWidth; ///< Narrower problems are filled up with zeros in shared memory.
  int valueWidth;
  int rows; ///< Of the output, per block.
  int keys; ///< Per step of the main loop.
  int warps;
  /// Whether it has dropout, `score_type` and the pass over all keys. With 32 rows a
  /// warp, or a width of 256, no registers are left for these.
  bool general;
  int stages = 1; ///< Tiles of K, and of V, in shared memory.
  int blocks = 0; ///< So many must fit a multiprocessor's registers; 0 leaves that to ptxas.

  /// What each thread has if one block takes all of a multiprocessor's registers.
  constexpr int allRegisters() const { return 65536 / (32 * warps) / 8 * 8; }

  /// The shared memory of an 8-bit kernel's scales, and of a latent one's parts of the scores.
  FLASHRT_HOST_DEVICE constexpr int scaleBytes() const { return 2 * keys * int(sizeof(float)); }
  FLASHRT_HOST_DEVICE constexpr int partBytes() const {
    return warps * 16 * keys * int(sizeof(float));
  }
};

/// The plain kernel takes any widths, in pieces of these.
constexpr Tiling kPlainTiling{128, 128, 64, 32, 4, true};
constexpr int kPlainPitch = kPlainTiling.keyWidth + 4; ///< In floats; spreads rows over the banks.
constexpr int kPlainSharedBytes =
    (kPlainTiling.rows + kPlainTiling.keys) * kPlainPitch * int(sizeof(float));

/// Shared memory beyond the tiles, where a kernel from sm_80 on keeps its work item.
constexpr int kControlBytes = 512;

/// The kernels for dQ, for dK and dV, and for the gradients of bias and captures. All are general.
struct BackwardTiling {
  int width; ///< Of keys and of values.
  int keys;
  int walkedRows; ///< Per step of the kernel for dK and dV. The others have kBackwardRows a block.
};

constexpr int kBackwardRows = kPlainTiling.rows;
constexpr int kBackwardWarps = kPlainTiling.warps;

} // namespace flashrt::cuda

// clang-format off
// Each row is a kernel's name and then its Tiling.
//
// A warp with 32 rows uses each fragment of K and V twice, which lifts shared memory's limit on
// the tensor cores. Blocks of four warps come in pairs, so that one's softmax hides behind the
// other's products.
#define FLASHRT_AMPERE_TILINGS(X)                                 \
  X(ampere_32_tall,          32,  32, 128,  64,  4, false, 1, 3)  \
  X(ampere_32,               32,  32,  64,  64,  4, true, 1, 3)   \
  X(ampere_64_tall,          64,  64, 128, 128,  4, false)        \
  X(ampere_64,               64,  64,  64,  64,  4, true, 1, 3)   \
  X(ampere_96_tall,          96,  96, 128,  64,  4, false)        \
  X(ampere_96,               96,  96,  64,  64,  4, true)         \
  X(ampere_128_tall,        128, 128, 128,  64,  4, false)        \
  X(ampere_128,             128, 128,  64,  64,  4, true)         \
  X(ampere_192,             192, 128, 128,  64,  8, true)         \
  X(ampere_256_tall,        256, 256, 128,  64,  8, false)        \
  X(ampere_256,             256, 256, 128,  64,  8, true)         \
  X(ampere_256_lean,        256, 256, 128,  32,  8, true)

#define FLASHRT_TURING_TILINGS(X)                                 \
  X(turing_64,               64,  64,  64,  64,  4, true)         \
  X(turing_128,             128, 128,  64,  32,  4, true)         \
  X(turing_256,             256, 256,  64,  32,  4, true)

// For keys and values of 8 bits. These are for decoding above all, so none is tall.
#define FLASHRT_QUANTIZED_TILINGS(X)                              \
  X(quantized_64,            64,  64,  64,  64,  4, true)         \
  X(quantized_128,          128, 128,  64,  64,  4, true)         \
  X(quantized_256,          256, 256, 128,  32,  8, true)

#define FLASHRT_TURING_QUANTIZED_TILINGS(X)                       \
  X(turing_quantized_128,   128, 128,  64,  32,  4, true)         \
  X(turing_quantized_256,   256, 256,  32,  32,  2, true)

// For values that lie in the keys. Several warps share each 16 rows.
#define FLASHRT_LATENT_TILINGS(X)                                 \
  X(latent_64,              576, 512,  64,  32,  8, true, 2)      \
  X(latent_16,              576, 512,  16,  32,  4, true, 2)

#define FLASHRT_TURING_LATENT_TILINGS(X)                          \
  X(turing_latent,          576, 512,  16,  32,  4, true)

// These fit the 99 KiB of shared memory that a block can have on every card from sm_80 on.
#define FLASHRT_BACKWARD_TILINGS(X)                               \
  X(ampere_32,               32,  64,  64)                        \
  X(ampere_64,               64,  64,  64)                        \
  X(ampere_96,               96,  64,  64)                        \
  X(ampere_128,             128,  64,  64)                        \
  X(ampere_256,             256,  32,  32)

// The gradients of a bias and of captures are seldom asked for, and so have fewer widths.
#define FLASHRT_BIAS_GRADIENT_TILINGS(X)                          \
  X(ampere_64,               64,  64,  64)                        \
  X(ampere_128,             128,  64,  64)                        \
  X(ampere_256,             256,  32,  32)

#define FLASHRT_HOPPER_TILINGS(X)                                 \
  X(hopper_64,               64,  64, 192, 128, 16, false, 3)     \
  X(hopper_96,               96, 128, 128, 128, 12, false, 2)     \
  X(hopper_128,             128, 128, 128, 128, 12, false, 2)     \
  X(hopper_256,             256, 256, 128,  64, 12, false, 2)   \
  FLASHRT_HOPPER_CANDIDATES(X)

// Named by rows, keys and stages. `tools/gpu-check --sweep` builds and times these.
#ifdef FLASHRT_SWEEP
#define FLASHRT_HOPPER_CANDIDATES(X)                              \
  X(hopper_64_192x128x2,     64,  64, 192, 128, 16, false, 2)     \
  X(hopper_64_192x64x4,      64,  64, 192,  64, 16, false, 4)     \
  X(hopper_64_128x128x2,     64,  64, 128, 128, 12, false, 2)     \
  X(hopper_64_128x128x4,     64,  64, 128, 128, 12, false, 4)     \
  X(hopper_128_128x128x3,   128, 128, 128, 128, 12, false, 3)     \
  X(hopper_128_128x64x4,    128, 128, 128,  64, 12, false, 4)     \
  X(hopper_128_192x64x3,    128, 128, 192,  64, 16, false, 3)     \
  X(hopper_256_128x64x1,    256, 256, 128,  64, 12, false, 1)
#else
#define FLASHRT_HOPPER_CANDIDATES(X)
#endif
// clang-format on

#endif // FLASHRT_CUDA_KERNELS_TILINGS_H
