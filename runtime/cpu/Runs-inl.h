// The short tile takes a block of keys or values in runs, each of a few keys of one KV head. This
// says in which order, and which lines each run prefetches.
#if defined(FLASHRT_CPU_RUNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_RUNS_INL_H
#undef FLASHRT_CPU_RUNS_INL_H
#else
#define FLASHRT_CPU_RUNS_INL_H
#endif

#include "cpu/LineList-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// The keys in one call of a product. So few keep close to the order of memory in any layout.
constexpr int runKeys = LineList::rows;
constexpr int blockRuns = blockKeys / runKeys;

/// One row's scores or weights for a block, with room for a vector past the last.
using ScoreRow = float[blockKeys + lanes];

/// The rows of a run lie `offset` bytes past the addresses in a list, which all heads share.
struct RunRows {
  const char *const *list;
  int64_t offset;

  template <typename Element>
  const Element *row(int key) const {
    return reinterpret_cast<const Element *>(list[key] + offset);
  }

  RunRows from(int key) const { return {list + key, offset}; }
};

/// The runs of a block in the order of memory: a stretch of keys in each head, then the next.
class RunOrder {
public:
  struct Run {
    int16_t key;   ///< Counted from the block's first.
    int16_t strip; ///< Which of the tile's heads.
  };

  /// `kvHeads` has each strip's head. In a second pass they need not be neighbours.
  void begin(const Problem &problem, const flashrt_view &view, int64_t width,
             std::span<const int64_t> kvHeads) {
    strips = int(kvHeads.size());
    for (int strip = 0; strip < strips; ++strip)
      offsets[strip] = (kvHeads[strip] - kvHeads[0]) * view.strides[1] * elementSize(view.dtype);
    rowBytes = int(width * elementSize(view.dtype));
    byToken = strips > 1 && std::abs(view.strides[1]) < std::abs(view.strides[2]);
    const int64_t together = byToken ? 1 : problem.paged() ? problem.page_size : blockKeys;
    stretch = roundUp(int(clampIndex(together, 1, blockKeys)), runKeys);
    lead = std::clamp(leadBytes / (runKeys * rowBytes), 1, blockRuns - 1);
    if (byToken)
      lead = roundUp(lead, strips);
    count = 0;
  }

  /// The runs of a block of so many keys.
  HWY_INLINE std::span<const Run> runsOf(int keys) {
    const int length = roundUp(keys, runKeys);
    if (count != length / runKeys * strips)
      list(length);
    return {runs, size_t(count)};
  }

  /// `tokens` lists the first head's rows.
  RunRows rowsOf(Run run, const char *const *tokens) const {
    return {tokens + run.key, offsets[run.strip]};
  }

  /// Lists the lines that one of `runsOf` should prefetch. `tokens` must go on past this block's
  /// runs with the rows that are read next, for two blocks.
  HWY_INLINE void listLinesAfter(const Run &run, const char *const *tokens, LineList &lines) const {
    // A line twice as far on has its address translated before its neighbours are due.
    if (!byToken)
      prefetch<Cache::L2>(rowsOf((&run)[2 * lead], tokens).row<char>(0));
    listLines((&run)[lead], tokens, lines);
  }

  /// Prefetches the runs that no earlier one did, in a tile's first block.
  HWY_NOINLINE void prefetchFirstRuns(int keys, const char *const *tokens, LineList &lines) {
    runsOf(keys);
    for (int index = 0; index < lead; ++index) {
      listLines(runs[index], tokens, lines);
      lines.finish(0);
    }
  }

  /// Whether the heads alternate by token.
  bool isByToken() const { return byToken; }

private:
  /// On Zen 5, 2 KiB is too little to hide memory's latency, and 32 KiB too much for the L1 cache.
  static constexpr int leadBytes = 8 << 10;
  static constexpr int mostAhead = 2 * (blockRuns + maxBundleRows);

  /// If a token's heads lie together, the heads' runs share out the tokens instead.
  HWY_INLINE void listLines(Run run, const char *const *tokens, LineList &lines) const {
    if (!byToken)
      return lines.fill(rowBytes,
                        [rows = rowsOf(run, tokens)](int key) { return rows.row<char>(key); });
    lines.fill(rowBytes, [&](int index) {
      index += run.strip * runKeys;
      return tokens[run.key + index / strips] + offsets[index % strips];
    });
  }

  /// Lists a block's runs, and then those that prefetching sees, as if such blocks followed.
  HWY_NOINLINE void list(int length) {
    count = 0;
    for (int begin = 0; begin < length; begin += stretch)
      for (int strip = 0; strip < strips; ++strip)
        for (int key = begin; key < std::min(begin + stretch, length); key += runKeys)
          runs[count++] = {int16_t(key), int16_t(strip)};
    for (int index = 0; index < 2 * lead && count > 0; ++index)
      runs[count + index] = {int16_t(runs[index].key + length), runs[index].strip};
  }

  int strips, rowBytes;
  int64_t offsets[maxBundleRows]; // Of each strip's rows from the first's, in bytes.
  bool byToken;
  int stretch; // The keys of one head that lie together, in whole runs.
  int lead;    // In runs.
  int count;
  Run runs[blockRuns * maxBundleRows + mostAhead];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_RUNS_INL_H
