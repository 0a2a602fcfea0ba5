// From a row's statistics and weighted sum to its output and log-sum-exp.
#if defined(FLASHRT_CPU_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_EPILOGUE_INL_H
#undef FLASHRT_CPU_EPILOGUE_INL_H
#else
#define FLASHRT_CPU_EPILOGUE_INL_H
#endif

#include "cpu/Operands-inl.h"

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

HWY_INLINE float sinkOf(const Problem &problem, Row row) {
  const auto *sinks = static_cast<const float *>(problem.sinks.data);
  return sinks ? sinks[offsetOf(problem.sinks, row.head)] : -INFINITY;
}

/// Adds a sink to a row's statistics, and returns what that scales the weights of its keys by.
HWY_INLINE float addSink(float sink, RowStats &stats) {
  const float peak = std::max(stats.peak, sink);
  const float share = stats.mass == 0 ? 1 : weigh(stats.peak, peak);
  stats = {peak, stats.mass * share + weigh(sink, peak)};
  return share;
}

/// Serves one call on one thread.
class Epilogue {
public:
  HWY_INLINE void write(const SequenceOperands &operands, Row row, RowStats stats,
                        const float *sum) {
    const Problem &problem = operands.problem;
    float share = 1;
    if (stats.mass == 0)
      sum = emptyRow(operands, operands.kvHeadOf(row));
    else if (problem.dropout > 0)
      share /= 1 - problem.dropout;
    if (problem.sinks.data)
      share *= addSink(sinkOf(problem, row), stats);
    const float factor = stats.mass == 0 ? 1 : share / stats.mass;
    writeRow(operands.outputFormat, sum, factor, operands.locate(problem.output, row));
    if (problem.lse.data)
      operands.at(problem.lse, row) = stats.peak + std::log(stats.mass);
  }

private:
  /// The output of a row that sees no key. It is kept until another KV group needs its own.
  HWY_NOINLINE const float *emptyRow(const SequenceOperands &operands, int64_t g) {
    if (operands.b == emptySequence && g == emptyHead)
      return empty;
    emptySequence = operands.b;
    emptyHead = g;
    const int width = operands.valueFormat.paddedWidth();
    std::fill_n(empty, width, 0.0F);
    if (operands.problem.empty_rows != FLASHRT_EMPTY_ROWS_MEAN)
      return empty;
    for (int64_t key = 0, count = operands.sequence.keys.count; key < count; ++key) {
      const char *address = nullptr;
      HWY_ALIGN float value[maxWidth];
      operands.locate(operands.problem.value, g, {key, key + 1}, &address);
      readRows(operands.valueFormat, &address, 1, value, 0);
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
