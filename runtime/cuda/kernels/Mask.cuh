// Which keys a warp's rows see.
#ifndef FLASHRT_CUDA_KERNELS_MASK_CUH
#define FLASHRT_CUDA_KERNELS_MASK_CUH

#include "Fragment.cuh"
#include "WorkItem.cuh"

#include <math_constants.h>

namespace flashrt::cuda {

/// Cuts the padding off both ends of a span of keys. Each warp finds the same answer.
FLASHRT_DEVICE KeySpan withoutPadding(const WorkItem &work, KeySpan keys) {
  const flashrt_view &valid = work.args.problem.key_valid;
  if (!valid.data)
    return keys;
  KeySpan found{keys.end, 0};
  for (int first = keys.begin; first < keys.end; first += 32)
    if (const int key = min(first + laneIndex(), keys.end - 1); loadFlag(valid, work.b, key))
      found = {min(found.begin, key), key + 1};
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    found = {min(found.begin, __shfl_xor_sync(kAllLanes, found.begin, distance)),
             max(found.end, __shfl_xor_sync(kAllLanes, found.end, distance))};
  return found.asUniform();
}

/// Bit c stands for a lane's column c of a Fragment.
using Columns = uint32_t;

template <int kColumns>
FLASHRT_DEVICE void keepColumns(float (&row)[kColumns], Columns kept, float otherwise) {
#pragma unroll
  for (int c = 0; c < kColumns; ++c)
    row[c] = kept & 1U << c ? row[c] : otherwise;
}

/// Masks a warp's `kRows` rows, in tiles of `kKeys` keys. `kGeneral` is Tiling::general.
template <int kRows, int kKeys, bool kGeneral>
class Mask {
  using Tile = Fragment<kRows, kKeys>;
  static_assert(Tile::kColumns <= 32);

public:
  /// Keys from `end` on are excluded. With `overAllKeys`, no tile before that is skipped, since
  /// some of the warp's rows give hidden keys a score.
  FLASHRT_DEVICE Mask(const WorkItem &work, int firstRow, int end, bool overAllKeys = false)
      : firstRow(firstRow), overAllKeys(overAllKeys), problem(work.args.problem), end(end) {
    const int first = work.row(firstRow).query, last = work.row(firstRow + kRows - 1).query;
    seenByAny = overAllKeys ? KeySpan{0, end} : work.keysSeenBy(first, last);
    seenByAll = work.keysSeenBy(last, first).within({0, end});
    if (firstRow >= work.rows)
      seenByAny = {0, 0};
    if (kGeneral && (overAllKeys || problem.query_valid.data || problem.key_valid.data ||
                     problem.key_segments.data || problem.mask.data))
      seenByAll = {0, 0};
  }

  const int firstRow;
  const bool overAllKeys;

  /// If not, the warp can skip the tile.
  FLASHRT_DEVICE bool reaches(int firstKey) const {
    return firstKey < seenByAny.end && firstKey + kKeys > seenByAny.begin;
  }

  /// If not, the tile needs no masking.
  FLASHRT_DEVICE bool cuts(int firstKey) const {
    return firstKey < seenByAll.begin || firstKey + kKeys > seenByAll.end;
  }

  /// The columns that are not excluded.
  FLASHRT_DEVICE Columns present(int firstKey) const { return columnsBelow(end, firstKey); }

  /// Calls `visit(r, columns)` with what each of the lane's rows sees of a tile.
  template <class Visit>
  FLASHRT_DEVICE void forEachRow(const WorkItem &work, int firstKey, Visit visit) const {
    const Columns valid = present(firstKey) & (kGeneral ? validKeys(work, firstKey) : ~Columns{0});
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r) {
      const Row row = work.row(unhoisted(firstRow) + fragmentRow(r));
      const Columns visible = valid & columnsIn(work.keysSeenBy(row.query, row.query), firstKey);
      visit(r, kGeneral ? allowedByOperands(visible, work, row, firstKey) : visible);
    }
  }

  /// Gives every hidden key a score of -infinity.
  FLASHRT_DEVICE void apply(Tile &scores, const WorkItem &work, int firstKey) const {
    forEachRow(work, firstKey,
               [&](int r, Columns visible) { keepColumns(scores.at[r], visible, -CUDART_INF_F); });
  }

private:
  static FLASHRT_DEVICE Columns columnsBelow(int key, int firstKey) {
    const int distance = min(max(key - firstKey - fragmentColumn(0), 0), kKeys);
    return Columns((uint64_t{1} << (2 * (distance / 8) + min(distance % 8, 2))) - 1);
  }

  static FLASHRT_DEVICE Columns columnsIn(KeySpan span, int firstKey) {
    return columnsBelow(span.end, firstKey) & ~columnsBelow(span.begin, firstKey);
  }

  /// Each lane reads one flag in 32, and a vote hands them round.
  FLASHRT_DEVICE Columns validKeys(const WorkItem &work, int firstKey) const {
    if (!problem.key_valid.data)
      return ~Columns{0};
    Columns valid = 0;
#pragma unroll
    for (int word = 0; word < kKeys / 32; ++word) {
      const int key = min(firstKey + 32 * word + laneIndex(), end - 1);
      const uint32_t votes = __ballot_sync(kAllLanes, loadFlag(problem.key_valid, work.b, key));
      // The lane's columns are two bits of each byte. The product lines them up in the top byte.
      const uint32_t pairs = votes >> fragmentColumn(0) & 0x03030303;
      valid |= pairs * 0x01041040 >> 24 << 8 * word;
    }
    return valid;
  }

  FLASHRT_DEVICE Columns allowedByOperands(Columns visible, const WorkItem &work, Row row,
                                           int firstKey) const {
    const auto keepIf = [&](auto allows) {
#pragma unroll 4
      for (int c = 0; c < Tile::kColumns; ++c)
        visible &= ~(Columns{!allows(min(firstKey + fragmentColumn(c), end - 1))} << c);
    };
    if (problem.query_valid.data && !loadFlag(problem.query_valid, work.b, row.query))
      visible = 0;
    if (problem.key_segments.data) {
      const int64_t segment = loadIndex(problem.query_segments, work.b, row.query);
      keepIf([&](int key) { return loadIndex(problem.key_segments, work.b, key) == segment; });
    }
    if (problem.mask.data)
      keepIf([&](int key) { return loadFlag(problem.mask, work.b, row.head, row.query, key); });
    return visible;
  }

  const Problem &problem;
  const int end;
  KeySpan seenByAny;
  KeySpan seenByAll;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_MASK_CUH
