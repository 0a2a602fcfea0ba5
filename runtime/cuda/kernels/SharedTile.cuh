// A matrix of 16-bit elements in shared memory, and its copies from and to global memory.
#ifndef FLASHRT_CUDA_KERNELS_SHAREDTILE_CUH
#define FLASHRT_CUDA_KERNELS_SHAREDTILE_CUH

#include "Fragment.cuh"

namespace flashrt::cuda {

/// Where chunk `chunk`, one of the first eight, of a row lies within a SharedTile.
FLASHRT_DEVICE uint32_t swizzled(unsigned row, unsigned chunk) {
  return 128 * row + 16 * (chunk ^ row % 8);
}

/// A lane's places in any SharedTile, from which a main loop derives all its addresses.
struct LanePlaces {
  int lane = laneIndex();
  /// The row that it names when ldmatrix reads a 16 x 16 block, whose quarters run down first.
  uint32_t down = swizzled(lane % 16, lane / 16);
  /// The same where they run across first.
  uint32_t across = swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2);
  /// The chunk that it copies of four rows. Eight lanes share a panel's row, which is one cache
  /// line in global memory and every bank here.
  uint32_t copied = swizzled(lane / 8, lane % 8);
  uint32_t copiedByte = 16 * (lane % 8); ///< Where that begins in its row.

  FLASHRT_DEVICE unsigned copiedRow() const { return copied / 128; }
};

/// Gives a main loop its LanePlaces: from four registers if it `kHolds` them, which saves about 40
/// instructions a step, and otherwise from the lane's number. The whole warp constructs it.
template <bool kHolds>
class Lane {
public:
  FLASHRT_DEVICE Lane() {
    if (kHolds)
      own = {own.lane, held(own.down), held(own.across), held(own.copied), held(own.copiedByte)};
  }

  FLASHRT_DEVICE LanePlaces places() const {
    const auto again = [](uint32_t place) { return uint32_t(unhoisted(int(place))); };
    if (kHolds)
      return {own.lane, again(own.down), again(own.across), again(own.copied),
              again(own.copiedByte)};
    return {};
  }

private:
  LanePlaces own;
};

/// The tile is a row of panels, each 64 columns wide, so a panel's row spans all 32 banks. Within
/// it, the 16-byte chunk `c` of row `r` lies at position `c ^ r % 8`: eight chunks down a column,
/// as ldmatrix reads them, then span all banks too. This is Hopper's 128-byte swizzle.
template <int kHeight, int kWidth>
struct SharedTile {
  static constexpr int kPanels = (kWidth + 63) / 64;
  static constexpr int kRowBytes = 128;
  static constexpr int kPanelBytes = kHeight * kRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;

  uint32_t base; ///< A multiple of 1024.

  /// The address of a place that swizzled() gave, moved by a multiple of eight rows, and by chunks
  /// that share no bit with its own. With constant distances a whole tile needs four registers.
  FLASHRT_DEVICE uint32_t at(uint32_t place, unsigned rows, unsigned chunks) const {
    return (place ^ 16 * (chunks % 8)) + (base + chunks / 8 * kPanelBytes + rows * kRowBytes);
  }

  /// Starts to fill a warp's `kRows` rows from a matrix whose rows lie `stride` bytes apart.
  /// `source` is where this lane's first chunk lies there. Columns from `width` on become zero.
  template <int kRows>
  FLASHRT_DEVICE void startLoad(const LanePlaces &lane, int firstRow, const char *source,
                                int64_t stride, int width) const {
#pragma unroll
    for (int step = 0; step < kRows; step += 4, source += 4 * stride)
      forEachChunk<kRows>(lane, firstRow, step, source, width, startCopy);
  }

  /// The same, where lane l gives the source of row `firstRow + l`, or null for zeros.
  template <int kRows>
  FLASHRT_DEVICE void startGather(int firstRow, const char *source, int width) const {
    forEachLaneRow<kRows>(firstRow, source, width, startCopy);
  }

  /// Rounds a warp's fragment into the tile. `firstRow` and `firstColumn` are multiples of 8.
  template <Element E, int kRows, int kColumns>
  FLASHRT_DEVICE void put(const Fragment<kRows, kColumns> &values, int firstRow,
                          int firstColumn = 0) const {
    const int lane = laneIndex();
    const uint32_t pair = swizzled(lane / 4, 0) + 4 * (lane % 4);
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r)
#pragma unroll
      for (int chunk = 0; chunk < kColumns / 8; ++chunk)
        sharedAt<uint32_t>(at(pair, firstRow + 8 * r, firstColumn / 8 + chunk)) =
            roundPair<E>(values.at[r][2 * chunk], values.at[r][2 * chunk + 1]);
  }

  /// Fills a row with zeros. A quad shares the work.
  FLASHRT_DEVICE void clear(int row) const {
#pragma unroll
    for (int chunk = 0; chunk < 8 * kPanels; chunk += 4)
      sharedAt<uint4>(at(swizzled(row, laneIndex() % 4), 0, chunk)) = {};
  }

  /// The same by one lane.
  FLASHRT_DEVICE void clearAlone(int row) const {
#pragma unroll 1
    for (int chunk = 0; chunk < 8 * kPanels; ++chunk)
      sharedAt<uint4>(at(swizzled(row, 0), 0, chunk)) = {};
  }

  /// Writes a warp's fragment to global memory, by way of its own rows of this tile, so that each
  /// store is 16 bytes. Lane l gives the target of row `firstRow + l`, or null to leave it out.
  template <Element E, int kRows>
  FLASHRT_DEVICE void store(const Fragment<kRows, kWidth> &values, int firstRow, char *target,
                            int width) const {
    __syncwarp();
    put<E>(values, firstRow);
    __syncwarp();
    forEachLaneRow<kRows>(firstRow, target, width, [](uint32_t from, char *to, bool present) {
      if (present)
        __stwb(reinterpret_cast<uint4 *>(to), sharedAt<uint4>(from));
    });
  }

private:
  /// Pairs the lane's chunks of the four rows from `firstRow + step` with their places in global
  /// memory. `firstRow` is a multiple of `kRows`.
  template <int kRows, class Byte, class Function>
  FLASHRT_DEVICE void forEachChunk(const LanePlaces &lane, int firstRow, int step, Byte *chunk,
                                   int width, Function function) const {
    asm(""
        : "+l"(chunk)); // Or the compiler keeps a pointer for each panel, not an offset from this.
    const int flip = kRows == 4 ? firstRow & 4 : step % 8; // Four rows down, the swizzle differs.
    const uint32_t shared = at(lane.copied ^ 16 * flip, firstRow + step, 0);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      function(shared + panel * kPanelBytes, chunk + kRowBytes * panel,
               int(lane.copiedByte) < 2 * width - kRowBytes * panel);
  }

  template <int kRows, class Byte, class Function>
  FLASHRT_DEVICE void forEachLaneRow(int firstRow, Byte *laneRow, int width,
                                     Function function) const {
    static_assert(kRows % 4 == 0 && kRows <= 32);
    const LanePlaces lane;
#pragma unroll
    for (int step = 0; step < kRows; step += 4) {
      Byte *row = fromLane(laneRow, step + lane.copiedRow());
      forEachChunk<kRows>(lane, firstRow, step, row + lane.copiedByte, row ? width : 0, function);
    }
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SHAREDTILE_CUH
