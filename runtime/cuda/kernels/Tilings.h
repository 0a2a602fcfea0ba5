// Every forward kernel that is compiled. The device code instantiates these lists and the host
// picks from them, taking the first row that suits. A row costs about 20 s of build time for each
// element type, so features stay run-time values.
#ifndef FLASHRT_CUDA_KERNELS_TILINGS_H
#define FLASHRT_CUDA_KERNELS_TILINGS_H

namespace flashrt::cuda {

struct Tiling {
  int keyWidth; ///< Narrower problems are filled up with zeros in shared memory.
  int valueWidth;
  int rows; ///< Of the output, per block.
  int keys; ///< Per step of the main loop.
  int warps;
  /// Whether it reads the operands that vary within a tile: ALiBi, bias, padding, segments and
  /// mask, and with them `empty_rows`. With 32 rows a warp, no registers are left for those.
  bool general;
};

/// The plain kernel takes any widths, in pieces of these.
constexpr Tiling kPlainTiling{128, 128, 64, 32, 4, true};
constexpr int kPlainPitch = kPlainTiling.keyWidth + 4; ///< In floats; spreads rows over the banks.

} // namespace flashrt::cuda

// clang-format off
// A warp with 32 rows uses each fragment of K and V twice, which lifts shared memory's limit on
// the tensor cores. Blocks of four warps come in pairs, so that one's softmax hides behind the
// other's products.
//                                 key value rows keys warps general
#define FLASHRT_AMPERE_TILINGS(X)                             \
  X(ampere_64_tall,                 64,  64, 128, 128,    4, false) \
  X(ampere_64,                      64,  64,  64,  64,    4, true)  \
  X(ampere_128_tall,               128, 128, 128,  64,    4, false) \
  X(ampere_128,                    128, 128,  64,  64,    4, true)  \
  X(ampere_192,                    192, 128, 128,  64,    8, true)  \
  X(ampere_256,                    256, 256, 128,  64,    8, true)  \
  X(ampere_256_lean,               256, 256, 128,  32,    8, true)

#define FLASHRT_TURING_TILINGS(X)                             \
  X(turing_64,                      64,  64,  64,  64,    4, true)  \
  X(turing_128,                    128, 128,  64,  32,    4, true)  \
  X(turing_256,                    256, 256,  64,  32,    4, true)
// clang-format on

#endif // FLASHRT_CUDA_KERNELS_TILINGS_H
