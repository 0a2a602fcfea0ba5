// From a row's statistics and weighted sum to its output and log-sum-exp.
#if defined(FLASHRT_CPU_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_EPILOGUE_INL_H
#undef FLASHRT_CPU_EPILOGUE_INL_H
#else
#define FLASHRT_CPU_EPILOGUE_INL_H
#endif

#include "cpu/HiddenKeys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// Merges a row's `count` partial results, which are `pitch` apart, always in the same order.
HWY_INLINE RowStats mergeParts(Partials &parts, int64_t first, int count, int64_t pitch, int width,
                               float *sum) {
  RowStats merged{-INFINITY, 0};
  for (int part = 0; part < count; ++part)
    merged.peak = std::max(merged.peak, parts.statsOf(first + part * pitch).peak);
  std::fill_n(sum, width, 0.0F);
  for (int part = 0; part < count; ++part) {
    const RowStats stats = parts.statsOf(first + part * pitch);
    const float decay = weigh(stats.peak, merged.peak);
    merged.mass += decay * stats.mass;
    addRow(parts.sumOf(first + part * pitch), decay, width, sum);
  }
  return merged;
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
    if (stats.mass == 0)
      writeWithoutScores(operands, row);
    else
      normalize(operands, row, stats, sum, 1 / (1 - operands.problem.dropout));
  }

  /// Under fill, a row from which every key is hidden weighs them all alike, so that it can do
  /// without its second pass. Writes the row if it is such, and returns whether it is.
  HWY_NOINLINE bool writeIfUniform(const SequenceOperands &operands, Row row) {
    const Problem &problem = operands.problem;
    const int64_t count = operands.sequence.keys.count;
    if (problem.empty_rows != FLASHRT_EMPTY_ROWS_FILL || problem.dropout > 0 ||
        problem.roundsScores() || count == 0 || countHiddenKeys(operands, row) < count)
      return false;
    normalize(operands, row, {problem.hidden_score, float(count)},
              meanOfHiddenValues(operands, row, count), float(count));
    return true;
  }

private:
  /// The row's weighted sum is `factor` times `sum`.
  static HWY_INLINE void normalize(const SequenceOperands &operands, Row row, RowStats stats,
                                   const float *sum, float factor) {
    const Problem &problem = operands.problem;
    if (problem.sinks.data)
      factor *= addSink(sinkOf(problem, row), stats);
    store(operands, row, stats, sum, factor / stats.mass);
  }

  static HWY_INLINE void store(const SequenceOperands &operands, Row row, RowStats stats,
                               const float *elements, float factor) {
    const Problem &problem = operands.problem;
    writeRow(operands.outputFormat, elements, factor, operands.locate(problem.output, row));
    if (problem.lse.data)
      operands.at(problem.lse, row) = stats.peak + std::log(stats.mass);
  }

  /// A row with no score above minus infinity is a mean, zero or NaN.
  HWY_NOINLINE void writeWithoutScores(const SequenceOperands &operands, Row row) {
    const Problem &problem = operands.problem;
    const float sink = sinkOf(problem, row);
    RowStats stats{-INFINITY, 0};
    addSink(sink, stats);
    const int64_t averaged = countAveragedKeys(operands, row);
    if (std::isnan(stats.mass))
      store(operands, row, stats, zeroRow, NAN);
    else if (averaged > 0)
      store(operands, row, stats, meanOfHiddenValues(operands, row, averaged), 1);
    else
      store(operands, row, stats, zeroRow, weightlessOutput(problem, operands.sequence, sink));
  }

  /// `count` of the keys are hidden. The mean of them all is kept for the KV head's next rows.
  const float *meanOfHiddenValues(const SequenceOperands &operands, Row row, int64_t count) {
    const int64_t g = operands.kvHeadOf(row), owner = operands.b * operands.problem.kv_heads + g;
    const bool ofAll = count == operands.sequence.keys.count;
    if (ofAll && meanOwner == owner)
      return mean;
    meanOwner = ofAll ? owner : -1;
    const RowFormat format = operands.valueFormat;
    std::fill_n(mean, format.paddedWidth(), 0.0F);
    for (Range keys = operands.allKeys(); !keys.empty(); keys.begin += blockKeys) {
      const Range block = firstBlock(keys);
      forEachChosenValue(
          operands, g, block, hiddenKeys(operands, row, block),
          [&](const float *value) { addRow(value, 1 / float(count), format.paddedWidth(), mean); });
    }
    return mean;
  }

  int64_t meanOwner = -1;
  alignas(64) float mean[maxWidth];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_EPILOGUE_INL_H
