// Prefetching for the tall tile. It reads and writes its operands in bursts, which would wait for
// memory; asked for a few rows at a time during the products, they arrive in the L2 cache for free.
#if defined(FLASHRT_CPU_LOOKAHEAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_LOOKAHEAD_INL_H
#undef FLASHRT_CPU_LOOKAHEAD_INL_H
#else
#define FLASHRT_CPU_LOOKAHEAD_INL_H
#endif

#include "cpu/Operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class PrefetchQueue {
public:
  void clear() { next = end = added = 0; }

  /// The rows that were added since then.
  int64_t size() const { return added; }

  /// Adds rows of query or output.
  void addRows(const SequenceOperands &operands, const flashrt_view &view, RowFormat format,
               const WorkItem &item) {
    const Range rows = item.rows;
    const int64_t group = operands.problem.groupSize();
    for (int64_t row = rows.begin; row < std::min(rows.end, rows.begin + group); ++row)
      add(operands.locate(view, Row{item.kvHeads.begin * group + row % group, row / group}),
          ceilDiv(rows.end - row, group), view, format);
  }

  /// Adds rows of key or value.
  void addKeys(const SequenceOperands &operands, const flashrt_view &view, RowFormat format,
               int64_t g, Range keys) {
    operands.forEachRun(view, g, keys,
                        [&](const char *first, int64_t count) { add(first, count, view, format); });
  }

  /// Adds rows of both.
  void addKeys(const SequenceOperands &operands, int64_t g, Range keys) {
    addKeys(operands, operands.problem.key, operands.keyFormat, g, keys);
    addKeys(operands, operands.problem.value, operands.valueFormat, g, keys);
  }

  /// Adds the bias of `rows` for `keys`.
  void addBias(const SequenceOperands &operands, Rows rows, Range keys) {
    const flashrt_view &bias = operands.problem.bias;
    for (const Row row : rows)
      add(addressOf(bias, operands.b, row.head, row.query, keys.begin), 1, bias,
          {bias, keys.size()});
  }

  HWY_INLINE void issue(int rows) {
    for (; rows > 0 && next < end; --rows) {
      Run &run = runs[next];
      const uintptr_t last = run.row + run.bytes;
      for (uintptr_t address = run.row / lineBytes * lineBytes; address < last;
           address += lineBytes)
        prefetch<Cache::L2>(reinterpret_cast<const void *>(address));
      run.row += run.step;
      next += --run.count == 0;
    }
  }

private:
  static constexpr int mostRows = maxTileRows; // Of a run. More would evict what is in use.

  struct Run {
    uintptr_t row;
    int64_t step;
    int count, bytes;
  };

  void add(const char *first, int64_t count, const flashrt_view &view, RowFormat format) {
    const int64_t size = elementSize(view.dtype);
    if (format.stride != 1 || end == int(std::size(runs)))
      return;
    count = std::min<int64_t>(count, mostRows);
    runs[end++] = {reinterpret_cast<uintptr_t>(first), view.strides[2] * size, int(count),
                   int(format.width * size)};
    added += int(count);
  }

  Run runs[2 * blockKeys];
  int next = 0, end = 0, added = 0;
};

struct Lookahead {
  PrefetchQueue nextStrip;
  PrefetchQueue nextBlock;
  PrefetchQueue nextItem; // With this item's output.
  int blockRate;          // Rows for each register tile, so that a block arrives during one.

  int itemRate = 4;

  /// Paces `nextItem` for an item of so many register tiles, of which a mask may skip some.
  void spreadItemOver(int64_t tiles) { itemRate = 1 + int(3 * nextItem.size() / (2 * tiles + 1)); }

  /// Called once for each register tile.
  HWY_INLINE void advance() {
    nextStrip.issue(2);
    nextBlock.issue(blockRate);
    nextItem.issue(itemRate);
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_LOOKAHEAD_INL_H
