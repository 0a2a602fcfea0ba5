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

  FLASHRT_DEVICE uint32_t slotIndex() const { return slot; }
  FLASHRT_DEVICE Tile tile() const { return {tiles + slot * Tile::kBytes}; }

  /// The producer waits for this, fills the slot, completes whenFull() and advances. On the first
  /// lap it waits for nothing.
  FLASHRT_DEVICE void awaitFree() const {
    free(slot).wait(parity ^ 1);
    __syncwarp();
  }

  FLASHRT_DEVICE Barrier whenFull() const { return full(slot); }

  FLASHRT_DEVICE void advance() {
    const bool wraps = slot == kSlots - 1;
    slot = wraps ? 0 : slot + 1;
    parity ^= wraps;
  }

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
  FLASHRT_DEVICE Barrier full(int index) const { return {barriers + index * Barrier::kBytes}; }
  FLASHRT_DEVICE Barrier free(int index) const { return full(kSlots + index); }

  const uint32_t tiles;
  const uint32_t barriers;
  uint32_t slot = 0;
  uint32_t parity = 0;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_RING_CUH
