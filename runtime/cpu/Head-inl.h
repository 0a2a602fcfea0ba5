// Where one sequence's rows and keys lie, for one KV head. Dense, packed and paged problems differ
// in nothing else.
#if defined(FLASHRT_CPU_HEAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_HEAD_INL_H
#undef FLASHRT_CPU_HEAD_INL_H
#else
#define FLASHRT_CPU_HEAD_INL_H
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

struct Head {
  const Problem &problem;
  const int64_t b, g;
  const Sequence sequence = sequenceOf(problem, b);
  const RowFormat queryFormat{problem.query, problem.key_width};
  const RowFormat keyFormat{problem.key, problem.key_width};
  const RowFormat valueFormat{problem.value, problem.value_width};
  const RowFormat outputFormat{problem.output, problem.value_width};

  /// Spells out a range of interleaved rows.
  Rows listRows(Range range, Row *rows) const {
    const int64_t group = problem.groupSize();
    Row row{g * group + range.begin % group, range.begin / group};
    for (int64_t index = 0; index < range.size(); ++index) {
      rows[index] = row;
      if (++row.head == (g + 1) * group)
        row = {g * group, row.query + 1};
    }
    return {rows, size_t(range.size())};
  }

  /// A row of query, output or lse.
  char *locate(const flashrt_view &view, Row row) const {
    return addressOf(view, sequence.queries.batch, row.head, sequence.queries.first + row.query);
  }

  /// Lists the rows of key or value for a range of keys.
  void locate(const flashrt_view &view, Range keys, const char **rows) const {
    const int64_t step = view.strides[2] * elementSize(view.dtype);
    auto append = [&](const char *first, int64_t count) {
      for (int64_t index = 0; index < count; ++index)
        *rows++ = first + index * step;
    };
    if (!problem.paged())
      return append(addressOf(view, sequence.keys.batch, g, sequence.keys.first + keys.begin),
                    keys.size());
    int64_t page = keys.begin / problem.page_size, slot = keys.begin % problem.page_size;
    for (int64_t left = keys.size(); left > 0; ++page, slot = 0) {
      const int64_t count = std::min(left, problem.page_size - slot);
      append(addressOf(view, pageOf(problem, b, page), g, slot), count);
      left -= count;
    }
  }

  /// Widens and scales the rows' queries, `pitch` apart.
  void readQueries(Rows rows, float *to, int pitch) const {
    const auto *runtimeScale = static_cast<const float *>(problem.runtime_scale.data);
    const Vector scale = splat(runtimeScale ? *runtimeScale : problem.scale);
    for (const Row row : rows) {
      const char *address = locate(problem.query, row);
      readRows(queryFormat, &address, 1, to, 0);
      for (int d = 0; d < queryFormat.width; d += lanes)
        store(hn::Mul(load(to + d), scale), to + d);
      to += pitch;
    }
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_HEAD_INL_H
