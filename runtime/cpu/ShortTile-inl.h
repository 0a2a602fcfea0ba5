// The arithmetic for the few rows of a decoding step, whose time goes to reading the cache. Lanes
// run along the width, and K and V are read where they lie, once for all rows.
//
// A tile may span several KV heads, each of which makes a strip. The heads may alternate in memory,
// by token or by page, so both products take a block in that order, through all strips. The first
// product therefore comes before the strips' steps, and the second after them:
//
//   loadBlock   the last block's second product, then this block's first
//   score ...   one strip's scores become weights
//   finish      the last block's second product
#if defined(FLASHRT_CPU_SHORT_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_SHORT_TILE_INL_H
#undef FLASHRT_CPU_SHORT_TILE_INL_H
#else
#define FLASHRT_CPU_SHORT_TILE_INL_H
#endif

#include "cpu/BlockScales-inl.h"
#include "cpu/ByteProducts-inl.h"
#include "cpu/FloatProducts-inl.h"
#include "cpu/Scores-inl.h"

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class ShortTile {
public:
  static constexpr int stripRows = fewRows;

  bool hasDotProducts = false; // As in InstructionSet.

  void begin(const SequenceOperands &newOperands, Rows newRows) {
    operands = &newOperands;
    allRows = newRows;
    keyWidth = operands->keyFormat.paddedWidth();
    valueWidth = operands->valueFormat.paddedWidth();
    stripCount = blockSize = 0;
    for (int row = 0; row < int(allRows.size()); ++row) {
      const int64_t g = operands->kvHeadOf(allRows[row]);
      if (row == 0 || g != kvHeads[stripCount - 1]) {
        kvHeads[stripCount] = g;
        strips[stripCount++] = {{row, row}, {}};
      }
      stripOf[row] = stripCount - 1;
      ++strips[stripCount - 1].rows.end;
      operands->readQueries(allRows.subspan(row, 1), queries + row * keyWidth);
      peaks[row] = -INFINITY;
      store(splat(0), masses[row]);
    }
    const Problem &problem = operands->problem;
    keyOrder.begin(problem, problem.key, problem.key_width, std::span(kvHeads, stripCount));
    valueOrder.begin(problem, problem.value, problem.value_width, std::span(kvHeads, stripCount));
    std::fill_n(sums, allRows.size() * valueWidth, 0.0F);
    bytes.begin(*operands, queries, int(allRows.size()), hasDotProducts);
  }

  int stripSize(int first) const { return int(strips[stripOf[first]].rows.size()); }

  /// Of a row's scaled query.
  float queryNorm(int row) const { return normOf(queries + row * keyWidth, keyWidth); }

  void loadBlock(Range block, Blanks newBlanks, Range next) {
    addBlockToSums();
    const bool isFirst = blockSize == 0;
    firstKey = block.begin;
    blockSize = int(block.size());
    blanks = newBlanks;
    listTokens(block, next);
    if (isFirst)
      keyOrder.prefetchFirstRuns(blockSize, tokens, lines);
    const Problem &problem = operands->problem;
    keyScales.locate(*operands, problem.key_scale, block, blanks.keys);
    valueScales.locate(*operands, problem.value_scale, block, blanks.values);
    scoreBlock();
  }

  /// Starts a step for the strip of rows from `first`. The calls below continue it.
  void score(int first, Range newKeys) {
    firstRow = first;
    rowCount = stripSize(first);
    rows = allRows.subspan(first, rowCount);
    scores = allScores + first;
    keys = newKeys;
    keyCount = int(keys.size());
    if (keyScales.exist())
      keyScales.apply</*OfKeys=*/true>(kvHeads[stripOf[first]], {0, blockSize},
                                       {scores, size_t(rowCount)});
    for (int row = 0; row < rowCount && keys.begin > firstKey; ++row)
      std::memmove(scores[row], scores[row] + (keys.begin - firstKey), keyCount * sizeof(float));
  }

  void cap(float limit) {
    for (int row = 0; row < rowCount; ++row)
      capScores(scores[row], keyCount, limit);
  }

  void addTerms() {
    HWY_ALIGN float terms[blockKeys];
    for (int row = 0; row < rowCount; ++row) {
      computeTerms(*operands, rows[row], keys, terms);
      addRow(terms, 1, keyCount, scores[row]);
    }
  }

  void applyFunction() {
    [[maybe_unused]] const KeepSubnormals exact;
    for (int row = 0; row < rowCount; ++row)
      applyScoreFunction(*operands, rows[row], keys, scores[row]);
  }

  void hide(const Sight<stripRows> &sight, Hiding hiding) {
    HWY_ALIGN int32_t flags[lanes];
    unrolled<lanes>([&](int lane) { flags[lane] = 1 << lane; });
    for (int row = 0; row < rowCount; ++row)
      for (int key = 0; key < keyCount; key += lanes)
        hiding.apply(bits(int32_t(sight.ofRow[row] >> key)), hn::Load(i32, flags),
                     scores[row] + key);
  }

  void round(flashrt_dtype type) {
    for (int row = 0; row < rowCount; ++row)
      roundScores(scores[row], keyCount, type);
  }

  void accumulate() {
    Strip &strip = strips[stripOf[firstRow]];
    forEachRowGroup(strip.rows, [&](auto count, int first) { updateSoftmax<count>(first); });
    strip.weighed = {keys.begin - firstKey, keys.end - firstKey};
    if (valueScales.exist())
      valueScales.apply</*OfKeys=*/false>(kvHeads[stripOf[firstRow]], strip.weighed,
                                          {scores, size_t(rowCount)});
    for (int row = firstRow; row < firstRow + rowCount; ++row) {
      placeWeights(allScores[row], strip.weighed);
      if (bytes.takesValues())
        bytes.setWeights(row, allScores[row]);
    }
  }

  /// Calls `emit(row, stats, sum)` for each row.
  template <typename Emit>
  void finish(const Emit &emit) {
    addBlockToSums();
    if (bytes.takesValues())
      bytes.reorder(sums, {0, std::ssize(allRows)});
    for (int row = 0; row < int(allRows.size()); ++row)
      emit(row, RowStats{peaks[row], hn::GetLane(hn::SumOfLanes(f32, load(masses[row])))},
           sums + row * valueWidth);
  }

private:
  struct Strip {
    Range rows;
    Range weighed; // The keys that its weights are for, counted from the block's first.
  };

  /// Lists the first strip's rows in the order of their use: K, V, and the next block's K. So each
  /// product can prefetch what comes a fixed distance on, and pages cost nothing.
  void listTokens(Range block, Range next) {
    const Problem &problem = operands->problem;
    const char **end = tokens;
    const auto append = [&](const flashrt_view &view, Range range) {
      operands->locate(view, kvHeads[0], range, end);
      const int count = int(range.size()), padded = roundUp(count, runKeys);
      std::fill(end + count, end + padded, end[count - 1]);
      end += padded;
    };
    append(problem.key, block);
    append(problem.value, block);
    if (!next.empty())
      append(problem.key, next);
    std::fill(end, std::end(tokens), end[-1]);
  }

  /// Calls `body(run, rows)` for each run of the block, after listing what it should prefetch.
  template <typename Body>
  HWY_INLINE void forEachRun(RunOrder &order, RowFormat format, const char *const *list,
                             KeyBits blank, const Body &body) {
    const bool copies = needsWidening(format) || blank != 0;
    for (const RunOrder::Run &run : order.runsOf(blockSize)) {
      order.listLinesAfter(run, list, lines);
      const RunRows runRows = order.rowsOf(run, list);
      body(run, copies ? copyRun(runRows, format, blank >> run.key) : runRows);
    }
  }

  static bool needsWidening(RowFormat format) {
    return format.vectorWidth() != format.paddedWidth();
  }

  /// For rows that cannot be read where they lie.
  HWY_NOINLINE RunRows copyRun(RunRows from, RowFormat format, KeyBits blank) {
    copiedRows.locate(from.list, runKeys, from.offset);
    if (needsWidening(format))
      copiedRows.widen(format);
    copiedRows.blank(blank & lowBits(runKeys));
    return {copiedRows.list(), 0};
  }

  /// Calls `body` with the products for the rows that `forEachRun` gives.
  template <typename Body>
  HWY_INLINE void withFloatProducts(const RunOrder &order, RowFormat format, const Body &body) {
    withReadElement(needsWidening(format) ? flashrt_dtype{FLASHRT_F32} : format.dtype,
                    [&]<typename Element>(Element) {
                      body(FloatProducts<Element>{format.paddedWidth(), order.isByToken(), lines});
                    });
  }

  HWY_NOINLINE void scoreBlock() {
    const auto forEachKeyRun = [&](const auto &multiply) {
      forEachRun(keyOrder, operands->keyFormat, tokens, blanks.keys,
                 [&](RunOrder::Run run, RunRows runRows) FLASHRT_INLINED {
                   keyScales.prefetchRun(kvHeads[run.strip], run.key);
                   valueScales.prefetchRun(kvHeads[run.strip], run.key);
                   multiply(runRows, strips[run.strip].rows, run.key);
                 });
    };
    if (bytes.takesKeys())
      return forEachKeyRun([&](RunRows runRows, Range own, int key) FLASHRT_INLINED {
        bytes.multiplyKeys(runRows, own, allScores, key, lines);
      });
    withFloatProducts(keyOrder, operands->keyFormat, [&](const auto &floats) {
      forEachKeyRun([&](RunRows runRows, Range own, int key) FLASHRT_INLINED {
        floats.multiplyKeys(runRows, std::min(runKeys, blockSize - key), own, queries, allScores,
                            key);
      });
    });
  }

  /// Turns the scores of `Count` rows into weights below their new peaks, and scales their sums to
  /// match. One row by itself would mostly wait for its own results.
  template <int Count>
  HWY_NOINLINE void updateSoftmax(int first) {
    ScoreRow *weights = allScores + first;
    const int count = keyCount, width = valueWidth;
    Vector peak[Count], decay[Count], mass[Count];
    unrolled<Count>([&](int row) {
      store(splat(-INFINITY), weights[row] + count);
      peak[row] = decay[row] = splat(peaks[first + row]);
    });
    for (int key = 0; key < count; key += lanes)
      unrolled<Count>([&](int row) { peak[row] = greater(load(weights[row] + key), peak[row]); });
    unrolled<Count>([&](int row) {
      peak[row] = hn::MaxOfLanes(f32, peak[row]);
      peaks[first + row] = hn::GetLane(peak[row]);
      decay[row] = below(decay[row], peak[row]);
    });
    exponentiate(decay);
    unrolled<Count>([&](int row) { mass[row] = hn::Mul(load(masses[first + row]), decay[row]); });
    for (int key = 0; key < count; key += lanes) {
      Vector weight[Count];
      unrolled<Count>([&](int row) { weight[row] = below(load(weights[row] + key), peak[row]); });
      exponentiate(weight);
      unrolled<Count>([&](int row) {
        store(weight[row], weights[row] + key);
        mass[row] = hn::Add(mass[row], weight[row]);
      });
    }
    unrolled<Count>([&](int row) { store(mass[row], masses[first + row]); });
    for (float *sum = sums + first * width, *end = sum + width; sum < end; sum += lanes)
      unrolled<Count>(
          [&](int row) { store(hn::Mul(load(sum + row * width), decay[row]), sum + row * width); });
  }

  /// Moves the weights of `keys` back to their places in the block, and zeroes the others.
  static HWY_INLINE void placeWeights(float *weights, Range keys) {
    if (keys.size() == blockKeys)
      return;
    std::memmove(weights + keys.begin, weights, keys.size() * sizeof(float));
    std::fill_n(weights, keys.begin, 0.0F);
    std::fill(weights + keys.end, weights + blockKeys, 0.0F);
  }

  HWY_NOINLINE void addBlockToSums() {
    const auto forEachValueRun = [&](const auto &multiply) {
      forEachRun(valueOrder, operands->valueFormat, tokens + roundUp(blockSize, runKeys),
                 blanks.values, [&](RunOrder::Run run, RunRows runRows) FLASHRT_INLINED {
                   const Strip &strip = strips[run.strip];
                   const Range weighed = intersect({run.key, run.key + runKeys}, strip.weighed);
                   if (!weighed.empty())
                     multiply(runRows, strip.rows, run.key, weighed);
                 });
    };
    const auto multiplyAsFloats = [&](const auto &floats, RunRows runRows, Range own,
                                      Range weighed) FLASHRT_INLINED {
      floats.multiplyValues(runRows.from(int(weighed.begin) % runKeys), int(weighed.size()), own,
                            allScores, int(weighed.begin), sums);
    };
    if (bytes.takesValues()) {
      const FloatProducts<int8_t> floats{valueWidth, valueOrder.isByToken(), lines};
      forEachValueRun([&](RunRows runRows, Range own, int key, Range weighed) FLASHRT_INLINED {
        const Range left = bytes.multiplyValues(runRows, own, key, sums, lines);
        if (left.empty()) [[likely]]
          return;
        bytes.reorder(sums, left);
        multiplyAsFloats(floats, runRows, left, weighed);
        bytes.reorder(sums, left);
      });
    } else {
      withFloatProducts(valueOrder, operands->valueFormat, [&](const auto &floats) {
        forEachValueRun([&](RunRows runRows, Range own, int, Range weighed)
                            FLASHRT_INLINED { multiplyAsFloats(floats, runRows, own, weighed); });
      });
    }
    for (Strip &strip : std::span(strips, stripCount))
      strip.weighed = {};
  }

  const SequenceOperands *operands;
  Rows allRows;
  int keyWidth, valueWidth; // Padded.
  int stripCount;
  Strip strips[maxBundleRows];
  int64_t kvHeads[maxBundleRows]; // Of each strip.
  int stripOf[maxBundleRows];
  RunOrder keyOrder, valueOrder;
  float peaks[maxBundleRows];
  alignas(64) float masses[maxBundleRows][lanes]; // A row's mass is the sum of its lanes.
  alignas(64) float queries[maxBundleRows * maxWidth];
  alignas(64) float sums[maxBundleRows * maxWidth];
  ByteProducts bytes;

  // The current block.
  int64_t firstKey;
  int blockSize;
  Blanks blanks = {};
  BlockScales keyScales, valueScales;
  alignas(64) const char *tokens[4 * blockKeys]; // Prefetching looks up to two blocks past V.
  alignas(64) ScoreRow allScores[maxBundleRows];

  // The current step.
  int firstRow, rowCount, keyCount;
  Rows rows;
  Range keys;
  ScoreRow *scores;

  // The current run.
  LineList lines;
  KeyRows copiedRows;
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_SHORT_TILE_INL_H
