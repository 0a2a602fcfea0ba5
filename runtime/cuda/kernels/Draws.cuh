// Which of a warp's weights dropout keeps.
#ifndef FLASHRT_CUDA_KERNELS_DRAWS_CUH
#define FLASHRT_CUDA_KERNELS_DRAWS_CUH

#include "Fragment.cuh"
#include "WorkItem.cuh"

namespace flashrt::cuda {

/// A choice among a lane's elements of a tile of 16 rows and up to 64 keys.
struct Kept {
  uint32_t bits = ~0U;

  static FLASHRT_DEVICE uint32_t bit(int r, int c) { return 1U << (16 * r + c); }
  FLASHRT_DEVICE bool has(int r, int c) const { return bits & bit(r, c); }
};

/// One Philox block serves a lane's eight elements of a 16 x 16 square. So under dropout heads are
/// not stacked, and tiles begin at multiples of 16 rows and keys.
class Draws {
public:
  FLASHRT_DEVICE explicit Draws(const Problem &problem, bool applies = true)
      : problem(problem), drops(applies && problem.dropout > 0),
        key(drops ? dropoutOf(problem).key : philox::Key{}) {}

  FLASHRT_DEVICE bool on() const { return drops; }
  FLASHRT_DEVICE float keptScale() const { return fastReciprocal(1 - problem.dropout); }

  template <int kKeys>
  FLASHRT_DEVICE Kept draw(const WorkItem &work, int firstRow, int firstKey) const {
    static_assert(kKeys <= 64);
    // Hoisted, the ten rounds' keys would take twenty registers.
    const Dropout rule{{uint32_t(unhoisted(key.k0)), uint32_t(unhoisted(key.k1))},
                       Dropout::thresholdFor(problem.dropout)};
    const int query = work.firstRow + unhoisted(firstRow) + fragmentRow(0);
    Kept kept{0};
#pragma unroll 2
    for (int square = 0; square < kKeys / 16; ++square) {
      const philox::Block block =
          rule.blockOf(work.b, uint32_t(problem.first_head) + work.firstHead, query,
                       firstKey + 16 * square + fragmentColumn(0));
      uint32_t bits = 0;
#pragma unroll
      for (int r = 0; r < 2; ++r)
#pragma unroll
        for (int c = 0; c < 4; ++c)
          bits |= rule.keeps(block, 8 * r, columnStep(c)) ? Kept::bit(r, c) : 0;
      kept.bits |= bits << 4 * square;
    }
    return kept;
  }

private:
  const Problem &problem;
  const bool drops;
  const philox::Key key;
};

/// Multiplies the kept elements by `scale`, and clears the others.
template <int kKeys>
FLASHRT_DEVICE void drop(Fragment<16, kKeys> &tile, Kept kept, float scale = 1) {
  tile.transform([&](float x, int r, int c) { return kept.has(r, c) ? x * scale : 0; });
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_DRAWS_CUH
