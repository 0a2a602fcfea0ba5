// A matrix of 16-bit elements in shared memory, and its copies from and to global memory.
#ifndef FLASHRT_CUDA_KERNELS_SHAREDTILE_CUH
#define FLASHRT_CUDA_KERNELS_SHAREDTILE_CUH

#include "Fragment.cuh"

namespace flashrt::cuda {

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

  /// The address of one of the first eight chunks of a row.
  FLASHRT_DEVICE uint32_t address(unsigned row, unsigned chunk) const {
    return base + row * kRowBytes + 16 * (chunk ^ row % 8);
  }

  /// Moves an address by a multiple of eight rows, and by chunks that share no bit with its own.
  /// With constant distances, a whole tile needs only four address registers.
  static FLASHRT_DEVICE uint32_t moved(uint32_t address, int rows, int chunks) {
    return (address ^ 16 * (chunks % 8)) + chunks / 8 * kPanelBytes + rows * kRowBytes;
  }

  /// Starts to fill a warp's `kRows` rows from sources that lie `stride` bytes apart. Columns from
  /// `width` on become zero.
  template <int kRows>
  FLASHRT_DEVICE void startLoad(int firstRow, const char *source, int64_t stride, int width) const {
    source += laneIndex() / 8 * stride;
#pragma unroll
    for (int step = 0; step < kRows; step += 4, source += 4 * stride)
      forEachChunk(firstRow, step, source, width, startCopy);
  }

  /// The same, where lane l gives the source of row `firstRow + l`, or null for zeros.
  template <int kRows>
  FLASHRT_DEVICE void startGather(int firstRow, const char *source, int width) const {
    forEachLaneRow<kRows>(firstRow, source, width, startCopy);
  }

  /// Rounds a warp's fragment into the tile. `firstColumn` is a constant multiple of 8.
  template <Element E, int kRows, int kColumns>
  FLASHRT_DEVICE void put(const Fragment<kRows, kColumns> &values, int firstRow,
                          int firstColumn = 0) const {
    const uint32_t pair = address(firstRow + fragmentRow(0), 0) + 4 * (laneIndex() % 4);
#pragma unroll
    for (int r = 0; r < kRows / 8; ++r)
#pragma unroll
      for (int chunk = 0; chunk < kColumns / 8; ++chunk)
        sharedAt<uint32_t>(moved(pair, 8 * r, firstColumn / 8 + chunk)) =
            roundPair<E>(values.at[r][2 * chunk], values.at[r][2 * chunk + 1]);
  }

  /// Fills a row with zeros. A quad shares the work.
  FLASHRT_DEVICE void clear(int row) const {
#pragma unroll
    for (int chunk = 0; chunk < 8 * kPanels; chunk += 4)
      sharedAt<uint4>(moved(address(row, laneIndex() % 4), 0, chunk)) = {};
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
  /// Pairs the chunks of the four rows from `firstRow + step` with their places in global memory.
  /// Eight lanes share a panel's row, which is one cache line there and every bank here.
  template <class Byte, class Function>
  FLASHRT_DEVICE void forEachChunk(int firstRow, int step, Byte *row, int width,
                                   Function function) const {
    const int chunk = laneIndex() % 8;
    row += 16 * chunk;
    asm("" : "+l"(row)); // Or the compiler keeps a pointer for each panel, not an offset from this.
    const uint32_t shared = address(firstRow + step % 8 + laneIndex() / 8, chunk);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      function(moved(shared, step / 8 * 8, 8 * panel), row + kRowBytes * panel,
               8 * chunk + 64 * panel < width);
  }

  template <int kRows, class Byte, class Function>
  FLASHRT_DEVICE void forEachLaneRow(int firstRow, Byte *laneRow, int width,
                                     Function function) const {
    static_assert(kRows % 4 == 0 && kRows <= 32);
#pragma unroll
    for (int step = 0; step < kRows; step += 4) {
      Byte *row = fromLane(laneRow, step + laneIndex() / 8);
      forEachChunk(firstRow, step, row, row ? width : 0, function);
    }
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SHAREDTILE_CUH
