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
  for (int key = keys.begin + laneIndex(); key < keys.end; key += 32)
    if (loadFlag(valid, work.b, key))
      found = {min(found.begin, key), key + 1};
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    found = {min(found.begin, __shfl_xor_sync(kAllLanes, found.begin, distance)),
             max(found.end, __shfl_xor_sync(kAllLanes, found.end, distance))};
  return found;
}

/// Masks a warp's `kRows` rows, in tiles of `kKeys` keys. `kGeneral` is Tiling::general.
template <int kRows, int kKeys, bool kGeneral>
class Mask {
  using Tile = Fragment<kRows, kKeys>;

  /// Bit c stands for a lane's column c.
  using Columns = uint32_t;
  static_assert(Tile::kColumns <= 32);

public:
  /// Keys outside `keys` are excluded. If `substitutes`, those inside that a mask hides are scored
  /// as `empty_rows` says instead.
  FLASHRT_DEVICE Mask(const WorkItem &work, int firstRow, KeySpan keys, bool substitutes = false)
      : problem(work.args.problem), firstRow(firstRow), keys(keys), substitutes(substitutes) {
    const Range queries = work.queries(firstRow, kRows);
    seenByAny = substitutes ? keys : KeySpan::of(keysSeenByAny(work.sequence, queries));
    seenByAll = KeySpan::of(keysSeenByAll(work.sequence, queries)).within(keys);
    if (firstRow >= work.rows)
      seenByAny = {0, 0};
    if (kGeneral && (substitutes || problem.query_valid.data || problem.key_valid.data ||
                     problem.key_segments.data || problem.mask.data))
      seenByAll = {0, 0};
  }

  /// If not, the warp can skip the tile.
  FLASHRT_DEVICE bool reaches(int firstKey) const {
    return firstKey < seenByAny.end && firstKey + kKeys > seenByAny.begin;
  }

  /// If not, the tile needs no masking.
  FLASHRT_DEVICE bool cuts(int firstKey) const {
    return firstKey < seenByAll.begin || firstKey + kKeys > seenByAll.end;
  }

  /// Only a lane's rows in `starved` get substitutes. Where one is a constant, that element of
  /// `grads` becomes zero.
  FLASHRT_DEVICE void apply(Tile &scores, const WorkItem &work, int firstKey,
                            uint32_t starved = ~0U, Tile *grads = nullptr) const {
    const Columns present = columnsIn(keys, firstKey);
    const Columns valid = kGeneral ? present & validKeys(work, firstKey) : present;
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r) {
      const Row row = work.row(unhoisted(firstRow) + fragmentRow(r));
      const Range window = keysSeenByAny(work.sequence, {row.query, row.query + 1});
      Columns visible = valid & columnsIn(KeySpan::of(window), firstKey);
      if constexpr (kGeneral) {
        visible = allowedByOperands(visible, work, row, firstKey);
        if (substitutes && starved & 1U << r) {
          const Columns constants = substitute(scores.at[r], visible);
#pragma unroll
          for (int c = 0; c < Tile::kColumns; ++c)
            if (grads && constants & 1U << c)
              grads->at[r][c] = 0;
          visible = present;
        }
      }
#pragma unroll
      for (int c = 0; c < Tile::kColumns; ++c)
        scores.at[r][c] = visible & 1U << c ? scores.at[r][c] : -CUDART_INF_F;
    }
  }

private:
  static FLASHRT_DEVICE Columns columnsIn(KeySpan span, int firstKey) {
    const auto below = [&](int key) {
      const int distance = min(max(key - firstKey - fragmentColumn(0), 0), kKeys);
      return Columns((uint64_t{1} << (2 * (distance / 8) + min(distance % 8, 2))) - 1);
    };
    return below(span.end) & ~below(span.begin);
  }

  /// Each lane reads one flag in 32, and a vote hands them round.
  FLASHRT_DEVICE Columns validKeys(const WorkItem &work, int firstKey) const {
    if (!problem.key_valid.data)
      return ~Columns{0};
    Columns valid = 0;
#pragma unroll
    for (int word = 0; word < kKeys / 32; ++word) {
      const int key = min(firstKey + 32 * word + laneIndex(), keys.end - 1);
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
        visible &= ~(Columns{!allows(min(firstKey + fragmentColumn(c), keys.end - 1))} << c);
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

  /// Returns the columns that no longer depend on their scores.
  FLASHRT_DEVICE Columns substitute(float (&scores)[Tile::kColumns], Columns visible) const {
    const bool mean = problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
    const bool penalty = problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY;
    const Columns hidden = mean ? ~Columns{0} : ~visible;
    const float term = mean ? 0 : problem.hidden_score;
#pragma unroll
    for (int c = 0; c < Tile::kColumns; ++c)
      scores[c] = hidden & 1U << c ? term + (penalty ? scores[c] : 0) : scores[c];
    return penalty ? 0 : hidden;
  }

  const Problem &problem;
  const int firstRow;
  const KeySpan keys;
  const bool substitutes;
  KeySpan seenByAny;
  KeySpan seenByAll;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_MASK_CUH
