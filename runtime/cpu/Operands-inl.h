// Where one sequence's rows and keys lie. Dense, packed and paged problems differ in nothing else.
#if defined(FLASHRT_CPU_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_OPERANDS_INL_H
#undef FLASHRT_CPU_OPERANDS_INL_H
#else
#define FLASHRT_CPU_OPERANDS_INL_H
#endif

#include "cpu/Elements-inl.h"
#include "cpu/Kernel.h"

#include <span>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

struct Row {
  int64_t head;
  int64_t query;
};
using Rows = std::span<const Row>;

HWY_INLINE Range firstBlock(Range keys) {
  return {keys.begin, std::min(keys.begin + blockKeys, keys.end)};
}

/// Gathers a few floats, for which a call of memcpy would take longer.
HWY_INLINE void copyFloats(const float *from, int64_t stride, int64_t count, float *to) {
  int64_t index = 0;
#pragma GCC unroll 1
  for (; index + lanes <= count && (stride == 0 || stride == 1); index += lanes)
    store(stride == 0 ? splat(*from) : load(from + index * stride), to + index);
#pragma GCC unroll 1
  for (; index < count; ++index)
    to[index] = from[index * stride];
}

struct SequenceOperands {
  const Problem &problem;
  const int64_t b;
  const Sequence sequence = sequenceOf(problem, b);
  const RowFormat queryFormat{problem.query, problem.key_width};
  const RowFormat keyFormat{problem.key, problem.key_width};
  const RowFormat valueFormat{problem.value, problem.value_width};
  const RowFormat outputFormat{problem.output, problem.value_width};

  int64_t kvHeadOf(Row row) const { return row.head / problem.groupSize(); }

  Range allKeys() const { return {0, sequence.keys.count}; }

  /// Such a row sees no key.
  bool isPadding(Row row) const {
    return problem.query_valid.data && !loadFlag(problem.query_valid, b, row.query);
  }

  /// Spells out an item's rows, one KV head after the other.
  Rows listRows(const WorkItem &item, Row *rows) const {
    const int64_t group = problem.groupSize();
    Row *next = rows;
    for (int64_t g = item.kvHeads.begin; g < item.kvHeads.end; ++g) {
      Row row{g * group + item.rows.begin % group, item.rows.begin / group};
      for (int64_t index = 0; index < item.rows.size(); ++index) {
        *next++ = row;
        if (++row.head == (g + 1) * group)
          row = {g * group, row.query + 1};
      }
    }
    return {rows, next};
  }

  /// A row of query, output or lse.
  char *locate(const flashrt_view &view, Row row) const {
    return addressOf(view, sequence.queries.batch, row.head, sequence.queries.first + row.query);
  }

  /// Calls `visit(first, count)` for each run of evenly spaced rows of key or value.
  template <typename Visit>
  HWY_INLINE void forEachRun(const flashrt_view &view, int64_t g, Range keys,
                             const Visit &visit) const {
    if (keys.empty())
      return;
    if (!problem.paged())
      return visit(addressOf(view, sequence.keys.batch, g, sequence.keys.first + keys.begin),
                   keys.size());
    int64_t page = keys.begin / problem.page_size, slot = keys.begin % problem.page_size;
    for (int64_t left = keys.size(); left > 0; ++page, slot = 0) {
      const int64_t count = std::min(left, problem.page_size - slot);
      visit(addressOf(view, pageOf(problem, b, page), g, slot), count);
      left -= count;
    }
  }

  /// Lists the rows of key or value for a range of keys.
  void locate(const flashrt_view &view, int64_t g, Range keys, const char **rows) const {
    const int64_t step = view.strides[2] * elementSize(view.dtype);
    constexpr hn::ScalableTag<uint64_t> u64;
    constexpr int64_t atOnce = hn::MaxLanes(u64);
    HWY_ALIGN uint64_t offsets[atOnce];
    unrolled<atOnce>([&](int index) { offsets[index] = index * step; });
    forEachRun(view, g, keys, [&](const char *first, int64_t count) {
      int64_t index = 0;
#pragma GCC unroll 1
      for (; index + atOnce <= count; index += atOnce)
        hn::StoreU(hn::Add(hn::Set(u64, reinterpret_cast<uint64_t>(first + index * step)),
                           hn::Load(u64, offsets)),
                   u64, reinterpret_cast<uint64_t *>(rows + index));
#pragma GCC unroll 1
      for (; index < count; ++index)
        rows[index] = first + index * step;
      rows += count;
    });
  }

  /// Copies the scales of at most a block of keys, or of values, to `to`, which it returns. Returns
  /// null if there are none.
  HWY_INLINE float *readScales(const flashrt_view &view, int64_t g, Range keys, float *to) const {
    if (!view.data)
      return nullptr;
    float *next = to;
    forEachRun(view, g, keys, [&](const char *first, int64_t count) {
      copyFloats(reinterpret_cast<const float *>(first), view.strides[2], count, next);
      next += count;
    });
    return to;
  }

  /// Widens at most 16 rows of query, output or the like, to their padded width.
  void read(const flashrt_view &view, int64_t width, Rows rows, float factor, float *to) const {
    const char *addresses[16] = {};
    const RowFormat format{view, width};
    const int count = int(rows.size());
    for (int row = 0; row < count; ++row)
      addresses[row] = locate(view, rows[row]);
    readRows(format, addresses, count, to, format.paddedWidth(), factor);
  }

  float scale() const {
    const auto *runtimeScale = static_cast<const float *>(problem.runtime_scale.data);
    return runtimeScale ? *runtimeScale : problem.scale;
  }

  void readQueries(Rows rows, float *to) const {
    read(problem.query, problem.key_width, rows, scale(), to);
  }

  /// An element of lse or its gradient.
  float &at(const flashrt_view &view, Row row) const {
    return *reinterpret_cast<float *>(locate(view, row));
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_OPERANDS_INL_H
