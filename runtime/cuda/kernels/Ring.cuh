// A ring of tiles in shared memory, which the copy engine fills and wgmma reads.
#ifndef FLASHRT_CUDA_KERNELS_RING_CUH
#define FLASHRT_CUDA_KERNELS_RING_CUH

#include "HopperInstructions.cuh"
#include "SharedTile.cuh"

namespace flashrt::cuda {

/// Each slot has a barrier that says it is full and one that says it is free, and each lap of the
/// ring is one phase of both. The producer and every consumer walk it with a copy of their own.
template <class Tile, int kSlots>
class Ring {
public:
  static constexpr int kTileBytes = kSlots * Tile::kBytes;
  static constexpr int kBarrierBytes = 2 * kSlots * Barrier::kBytes;

  FLASHRT_DEVICE Ring(uint32_t tiles, uint32_t barriers) : tiles(tiles), barriers(barriers) {}

  FLASHRT_DEVICE void initialize(int consumerWarps) const {
#pragma unroll
    for (int index = 0; index < kSlots; ++index) {
      full(index).initialize(1);
      free(index).initialize(consumerWarps);
    }
  }

  /// 0 and 1 in turn.
  FLASHRT_DEVICE uint32_t lap() const { return parity; }

  /// For the producer's thread. On the first lap this waits for nothing.
  FLASHRT_DEVICE void awaitFree() const { free(slot).wait(parity ^ 1); }

  /// Starts to fill the slot from `row` of a matrix, and moves on. The slot must be free.
  FLASHRT_DEVICE void fill(const TensorMap &map, int row, int head, int outer) {
    full(slot).arriveExpecting(Tile::kBytes);
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel)
      startTensorCopy(tile().base + panel * Tile::kPanelBytes, map, {64 * panel, row, head, outer},
                      full(slot));
    advance();
  }

  /// Wakes the consumers without a tile.
  FLASHRT_DEVICE void close() const { full(slot).arrive(); }

  /// For a consumer's whole warp.
  FLASHRT_DEVICE Tile awaitFull() const {
    full(slot).wait(parity);
    __syncwarp();
    return tile();
  }

  /// Hands the slot back and moves on. The warp's products that read it must have ended.
  FLASHRT_DEVICE void release() {
    __syncwarp();
    if (laneIndex() == 0)
      free(slot).arrive();
    advance();
  }

private:
  FLASHRT_DEVICE Tile tile() const { return {tiles + slot * Tile::kBytes}; }
  FLASHRT_DEVICE Barrier full(int index) const { return {barriers + index * Barrier::kBytes}; }
  FLASHRT_DEVICE Barrier free(int index) const { return full(kSlots + index); }

  FLASHRT_DEVICE void advance() {
    const bool wraps = slot == kSlots - 1;
    slot = wraps ? 0 : slot + 1;
    parity ^= wraps;
  }

  const uint32_t tiles;
  const uint32_t barriers;
  uint32_t slot = 0;
  uint32_t parity = 0;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_RING_CUH
