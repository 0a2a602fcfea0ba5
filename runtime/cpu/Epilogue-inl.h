// From a row's statistics and weighted sum to its output and log-sum-exp.
#if defined(FLASHRT_CPU_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_EPILOGUE_INL_H
#undef FLASHRT_CPU_EPILOGUE_INL_H
#else
#define FLASHRT_CPU_EPILOGUE_INL_H
#endif

#include "cpu/Head-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// Merges a row's partial results, which are `pitch` apart, always in the same order.
HWY_INLINE void mergeParts(const Partial *parts, int count, int64_t pitch, int width,
                           Partial &merged) {
  RowStats &stats = merged.stats = {-INFINITY, 0};
  for (int part = 0; part < count; ++part)
    stats.peak = std::max(stats.peak, parts[part * pitch].stats.peak);
  std::fill_n(merged.sum, width, 0.0F);
  for (int part = 0; part < count; ++part) {
    const Partial &partial = parts[part * pitch];
    const float decay = weigh(partial.stats.peak, stats.peak);
    stats.mass += decay * partial.stats.mass;
    addRow(partial.sum, decay, width, merged.sum);
  }
}

/// Serves one call on one thread.
class Epilogue {
public:
  HWY_INLINE void write(const Head &head, Row row, RowStats stats, const float *sum) {
    const Problem &problem = head.problem;
    if (stats.mass == 0)
      sum = emptyRow(head);
    float share = 1;
    if (const flashrt_view &sinks = problem.sinks; sinks.data) {
      const float sink = static_cast<const float *>(sinks.data)[offsetOf(sinks, row.head)];
      const float peak = std::max(stats.peak, sink);
      share = stats.mass == 0 ? 1 : weigh(stats.peak, peak);
      stats = {peak, stats.mass * share + weigh(sink, peak)};
    }
    const float factor = stats.mass == 0 ? 1 : share / stats.mass;
    writeRow(head.outputFormat, sum, factor, head.locate(problem.output, row));
    if (problem.lse.data)
      *reinterpret_cast<float *>(head.locate(problem.lse, row)) = stats.peak + std::log(stats.mass);
  }

private:
  /// The output of a row that sees no key. It is kept until another head needs its own.
  HWY_NOINLINE const float *emptyRow(const Head &head) {
    if (head.b == emptySequence && head.g == emptyHead)
      return empty;
    emptySequence = head.b;
    emptyHead = head.g;
    const int width = head.valueFormat.paddedWidth();
    std::fill_n(empty, width, 0.0F);
    if (head.problem.empty_rows != FLASHRT_EMPTY_ROWS_MEAN)
      return empty;
    for (int64_t key = 0, count = head.sequence.keys.count; key < count; ++key) {
      const char *address = nullptr;
      HWY_ALIGN float value[maxWidth];
      head.locate(head.problem.value, {key, key + 1}, &address);
      readRows(head.valueFormat, &address, 1, value, 0);
      addRow(value, 1 / float(count), width, empty);
    }
    return empty;
  }

  int64_t emptySequence = -1, emptyHead = -1;
  alignas(64) float empty[maxWidth];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_EPILOGUE_INL_H
