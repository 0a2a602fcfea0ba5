// The sizes of the CPU kernel's tiles, which are the same for every instruction set. This needs no
// library, so that every build can say which sizes suit a CPU.
#ifndef FLASHRT_CPU_TILING_H
#define FLASHRT_CPU_TILING_H

#include <algorithm>
#include <cstdint>

namespace flashrt::cpu {

constexpr int maxWidth = 1024;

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

constexpr int maxGradientRows = 384;

/// The same for the backward pass, where the cache holds three copies of a row of Q or dQ, and two
/// of dO.
constexpr int64_t gradientRows(int64_t keyWidth, int64_t valueWidth) {
  constexpr int64_t floats = 120 << 10;
  return std::clamp<int64_t>(floats / (3 * keyWidth + 2 * valueWidth), wholeStrips,
                             maxGradientRows);
}

/// The most elements in one operand of a tile. Narrower tiles have more rows, but fewer elements.
constexpr int maxTileElements = goodTileRows * maxWidth;
constexpr int maxGradientElements = wholeStrips * maxWidth;

} // namespace flashrt::cpu

#endif // FLASHRT_CPU_TILING_H
