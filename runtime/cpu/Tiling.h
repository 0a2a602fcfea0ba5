// The sizes of the CPU kernel's tiles, which are the same for every instruction set. This needs no
// library, so that every build can say which sizes suit a CPU.
#ifndef FLASHRT_CPU_TILING_H
#define FLASHRT_CPU_TILING_H

#include <algorithm>
#include <cstdint>

namespace flashrt::cpu {

/// The keys in one step of the main loop.
constexpr int blockKeys = 128;

/// So many rows are whole strips under every instruction set.
constexpr int wholeStrips = 96;

/// With fewer rows, a tile does not pay for widening its blocks of keys and values.
constexpr int goodTileRows = 192;
constexpr int maxTileRows = 576;

/// The most rows in a tile of the forward pass. Its queries and sums should stay in the L2 cache
/// beside a block of keys and values. Measured on Zen 5, with 1 MiB of L2.
constexpr int64_t tileRows(int64_t keyWidth, int64_t valueWidth) {
  constexpr int64_t floats = 72 << 10;
  const int64_t rows = floats / (keyWidth + valueWidth) / wholeStrips * wholeStrips;
  return std::clamp<int64_t>(rows, goodTileRows, maxTileRows);
}

} // namespace flashrt::cpu

#endif // FLASHRT_CPU_TILING_H
