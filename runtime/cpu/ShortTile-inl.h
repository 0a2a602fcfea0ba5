// The arithmetic for the few rows of a decoding step, whose time goes to reading the cache. Lanes
// run along the width, and K and V are read where they lie, once for all rows.
//
// A tile may span several KV heads, each of which makes a strip. The heads alternate in memory, by
// token or by page, so both products take a block in that order, through all strips. The first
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

#include "cpu/ByteProducts-inl.h"
#include "cpu/Scores-inl.h"

#include <bit>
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
      if (row == 0 || g != strips[stripCount - 1].kvHead)
        strips[stripCount++] = {g, row, 0, {}};
      ++strips[stripCount - 1].rowCount;
      stripOf[row] = &strips[stripCount - 1];
      operands->readQueries(allRows.subspan(row, 1), queries + row * keyWidth);
      stats[row] = {-INFINITY, 0};
    }
    std::fill_n(sums, allRows.size() * valueWidth, 0.0F);
    chooseLimbs();
  }

  int stripSize(int first) const { return stripOf[first]->rowCount; }

  /// Of a row's scaled query.
  float queryNorm(int row) const { return normOf(queries + row * keyWidth, keyWidth); }

  void loadBlock(Range block, Blanks newBlanks, Range next) {
    addBlockToSums();
    firstKey = block.begin;
    blockSize = int(block.size());
    blanks = newBlanks;
    listTokens(block, next);
    if (operands->problem.quantized())
      prefetchScales(next);
    forEachRun(
        operands->problem.key, operands->keyFormat, tokens, blanks.keys,
        [](const Strip &, Range run) { return run; },
        [&]<typename Element>(Element, const Strip &strip, Range run) {
          if (std::is_same_v<Element, int8_t> && queryLimbs <= mostLimbs)
            return multiplyKeysAsBytes(strip.rows(), int(run.begin));
          forEachGroup(strip.rows(), [&](auto count, int first) {
            multiplyKeys<Element, count>(first, int(run.begin), int(run.size()));
          });
        });
    if (operands->problem.key_scale.data)
      for (const Strip &strip : std::span(strips, stripCount))
        applyScales(operands->problem.key_scale, strip, block, blanks.keys, /*ofKeys=*/true);
  }

  /// Starts a step for the strip of rows from `first`. The calls below continue it.
  void score(int first, Range newKeys) {
    firstRow = first;
    rowCount = stripSize(first);
    rows = allRows.subspan(first, rowCount);
    scores = allScores + first;
    keys = newKeys;
    keyCount = int(keys.size());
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
    for (int row = firstRow; row < firstRow + rowCount; ++row)
      updateSoftmax(row);
    if (operands->problem.value_scale.data)
      applyScales(operands->problem.value_scale, *stripOf[firstRow], keys, blanks.values,
                  /*ofKeys=*/false);
    stripOf[firstRow]->weighed = {keys.begin - firstKey, keys.end - firstKey};
  }

  /// Calls `emit(row, stats, sum)` for each row.
  template <typename Emit>
  void finish(const Emit &emit) {
    addBlockToSums();
    for (int row = 0; row < int(allRows.size()); ++row)
      emit(row, stats[row], sums + row * valueWidth);
  }

private:
  /// The keys in one call of a product. So few keep close to the order of memory in any layout.
  static constexpr int runKeys = LineList::rows;

  /// On Zen 5, 2 KiB is too little to hide memory's latency, and 32 KiB too much for the L1 cache.
  static constexpr int leadBytes = 8 << 10;

  struct Strip {
    int64_t kvHead;
    int first, rowCount;
    Range weighed; // The keys that its weights are for, counted from the block's first.

    Range rows() const { return {first, first + rowCount}; }
  };

  /// The products take 8-bit rows as they are. This multiplies a strip's scores or weights, which
  /// are those of `range`, by the rows' scales instead.
  HWY_NOINLINE void applyScales(const flashrt_view &view, const Strip &strip, Range range,
                                KeyBits blank, bool ofKeys) {
    HWY_ALIGN ScoreRow scales;
    const int count = int(range.size());
    operands->readScales(view, strip.kvHead, range, scales);
    store(splat(0), scales + count);
    forEachBit(blank >> (range.begin - firstKey), [&](int key) { scales[key] = 0; });
    // A key with an infinite scale has products of both signs, whose sum is NaN.
    for (int key = 0; key < count && ofKeys; key += lanes)
      store(hn::MulAdd(load(scales + key), splat(0), load(scales + key)), scales + key);
    for (float *row : std::span(allScores + strip.first, strip.rowCount))
      for (int key = 0; key < count; key += lanes)
        store(hn::Mul(load(row + key), load(scales + key)), row + key);
  }

  HWY_NOINLINE void prefetchScales(Range range) const {
    for (const flashrt_view *view : {&operands->problem.key_scale, &operands->problem.value_scale})
      for (const Strip &strip :
           std::span(strips, view->data && view->strides[2] == 1 ? stripCount : 0))
        operands->forEachRun(*view, strip.kvHead, range, [](const char *first, int64_t count) {
          for (int64_t key = 0; key < count; key += lineFloats)
            prefetch<Cache::L1>(first + key * sizeof(float));
        });
  }

  /// Lists the first strip's rows in the order of their use: K, V, and the next block's K. So each
  /// product can prefetch what comes a fixed distance on, and pages cost nothing.
  void listTokens(Range block, Range next) {
    const Problem &problem = operands->problem;
    const char **end = tokens;
    const auto append = [&](const flashrt_view &view, Range range) {
      operands->locate(view, strips[0].kvHead, range, end);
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

  /// For each run of the block's keys and each strip, points `runRows` at the keys of the run that
  /// `choose(strip, run)` wants. Then calls `body(element, strip, keys)`.
  template <typename Choose, typename Body>
  HWY_INLINE void forEachRun(const flashrt_view &view, RowFormat format, const char *const *list,
                             KeyBits blank, const Choose &choose, const Body &body) {
    const bool widens = format.vectorWidth() != format.paddedWidth();
    const int64_t headStep = view.strides[1] * elementSize(view.dtype);
    const int rowBytes = int(format.width * elementSize(view.dtype));
    const bool byToken = stripCount > 1 && std::abs(view.strides[1]) < std::abs(view.strides[2]);
    scrambles = byToken;

    // Each strip in turn takes a stretch of keys that lie together.
    const Problem &problem = operands->problem;
    const int64_t together = byToken ? 1 : problem.page_table.data ? problem.page_size : blockKeys;
    const int stretch = roundUp(int(clampIndex(together, 1, blockKeys)), runKeys);

    // Prefetching leads by less than a block, which bounds `tokens`. If a token's heads lie
    // together, it leads by whole runs of each strip, and the strips share out the tokens in that
    // order. If not, a line twice as far on has its address translated before its neighbours are
    // due.
    const int lead = std::clamp(leadBytes / (runKeys * rowBytes), 1, blockKeys / runKeys - 1);
    const RunCursor start(stretch, stripCount, roundUp(blockSize, runKeys));
    RunCursor later = start.after(byToken ? roundUp(lead, stripCount) : lead);
    RunCursor latest = later.after(lead);
    const auto listLines = [&] {
      if (!byToken) {
        prefetch<Cache::L2>(list[latest.key] + latest.strip * headStep);
        latest.advance();
      }
      lines.fill(rowBytes, [&](int index) {
        if (!byToken)
          return list[later.key + index] + later.strip * headStep;
        index += later.strip * runKeys;
        return list[later.key + index / stripCount] + index % stripCount * headStep;
      });
      later.advance();
    };

    // These loops follow a RunCursor's order. Written out, they are about 2% faster on Zen 5.
    withReadElement(widens ? flashrt_dtype{FLASHRT_F32} : format.dtype, [&](auto element) {
      for (int begin = 0; begin < blockSize; begin += stretch) {
        const int end = std::min(begin + stretch, blockSize);
        for (const Strip &strip : std::span(strips, stripCount)) {
          for (int key = begin; key < end; key += runKeys) {
            listLines();
            const Range run = choose(strip, {key, std::min(key + runKeys, end)});
            if (run.empty())
              continue;
            runRows.locate(list + run.begin, int(run.size()),
                           (strip.kvHead - strips[0].kvHead) * headStep);
            if (widens)
              runRows.widen(format);
            if (blank != 0)
              runRows.blank(blank >> run.begin & lowBits(run.size()));
            body(element, strip, run);
          }
        }
      }
    });
  }

  /// Calls `body(count, first)` for groups of a strip's rows that fit the registers.
  template <typename Body>
  static HWY_INLINE void forEachGroup(Range own, const Body &body) {
    int first = int(own.begin);
    const auto take = [&]<int Count>() {
      if constexpr (Count <= lanes)
        for (; first + Count <= own.end; first += Count)
          body(std::integral_constant<int, Count>(), first);
    };
    take.template operator()<4>();
    take.template operator()<3>();
    take.template operator()<2>();
    take.template operator()<1>();
  }

  /// The key to take at each turn, when a run of `count` is taken `Step` at a time. Seeing
  /// a long constant stride, the hardware would fetch on past the end of a page, which costs a
  /// fifth of the time on Zen 5. The order of a Gray code shows it none.
  template <int Step>
  HWY_INLINE auto orderFor(int count) const {
    const int mask = scrambles && count == runKeys ? -Step : 0;
    return [mask](int turn) { return turn ^ (turn >> 1 & mask); };
  }

  /// Takes as many keys at once as give one vector of scores, or three quarters of one.
  template <typename Element, int Count>
  HWY_NOINLINE void multiplyKeys(int first, int firstScore, int count) {
    constexpr int step = lanes / std::bit_ceil(unsigned(Count));
    const int width = keyWidth;
    const auto order = orderFor<step>(count);
    size_t done = 0;
    for (int turn = 0; turn < count; turn += step) {
      const int key = order(turn);
      Vector products[lanes];
      unrolled<lanes>([&](int index) { products[index] = splat(0); });
      for (int d = 0; d < width; d += lanes) {
        lines.advance<step * lanes * sizeof(Element)>(done);
        Vector elements[step];
        unrolled<step>([&](int k) { elements[k] = load(runRows.row<Element>(key + k) + d); });
        unrolled<Count>([&](int row) {
          const Vector query = load(queries + (first + row) * width + d);
          unrolled<step>([&](int k) {
            products[row * step + k] = hn::MulAdd(query, elements[k], products[row * step + k]);
          });
        });
      }
      HWY_ALIGN float dots[lanes];
      store(sumEach(products), dots);
      unrolled<Count>([&](int row) {
        std::copy_n(dots + row * step, step, allScores[first + row] + firstScore + key);
      });
    }
    lines.finish(done);
  }

  /// Turns a row's scores into weights below its new peak, and scales its sum to match.
  void updateSoftmax(int row) {
    float *weights = allScores[row];
    store(splat(-INFINITY), weights + keyCount);
    Vector peak = splat(stats[row].peak), mass = splat(0);
    for (int key = 0; key < keyCount; key += lanes)
      peak = greater(load(weights + key), peak);
    peak = hn::MaxOfLanes(f32, peak);
    for (int key = 0; key < keyCount; key += lanes) {
      const Vector weight = weigh(load(weights + key), peak);
      store(weight, weights + key);
      mass = hn::Add(mass, weight);
    }
    if (hn::GetLane(peak) != stats[row].peak) {
      const float decay = weigh(stats[row].peak, hn::GetLane(peak));
      stats[row] = {hn::GetLane(peak), stats[row].mass * decay};
      for (float *sum = sums + row * valueWidth, *end = sum + valueWidth; sum < end; sum += lanes)
        store(hn::Mul(load(sum), splat(decay)), sum);
    }
    stats[row].mass += hn::GetLane(hn::SumOfLanes(f32, mass));
  }

  HWY_NOINLINE void addBlockToSums() {
    forEachRun(
        operands->problem.value, operands->valueFormat, tokens + roundUp(blockSize, runKeys),
        blanks.values, [](const Strip &strip, Range run) { return intersect(run, strip.weighed); },
        [&]<typename Element>(Element, const Strip &strip, Range run) {
          const int firstWeight = int(run.begin - strip.weighed.begin), size = int(run.size());
          Range own = strip.rows();
          if (std::is_same_v<Element, int8_t> && weightLimbs <= mostLimbs)
            own = multiplyValuesAsBytes(own, firstWeight, size);
          forEachGroup(own, [&](auto count, int first) {
            constexpr int vectors = has32Registers ? 4 : 2;
            size_t done = 0;
            for (int d = 0; d < valueWidth; d += vectors * lanes)
              withConstant<vectors>((valueWidth - d) / lanes, [&](auto left) {
                done = multiplyValues<Element, count, left>(first, d, firstWeight, size, done);
              });
            lines.finish(done);
          });
        });
    for (Strip &strip : std::span(strips, stripCount))
      strip.weighed = {};
  }

  HWY_INLINE void chooseLimbs() {
    const bool anyF32 = operands->outputFormat.dtype == FLASHRT_F32 || operands->problem.lse.data;
    const auto leastFor = [&](RowFormat format) {
      return hasDotProducts && ByteProducts::takes(format) ? (anyF32 ? 3 : 2) : mostLimbs + 1;
    };
    weightLimbs = leastFor(operands->valueFormat);
    const int least = queryLimbs = leastFor(operands->keyFormat);
    for (int row = 0; row < int(allRows.size()) && queryLimbs <= mostLimbs; ++row)
      queryLimbs =
          std::max(queryLimbs, ByteProducts::limbsFor(queries + row * keyWidth, keyWidth, least));
    for (int row = 0; row < int(allRows.size()) && queryLimbs <= mostLimbs; ++row)
      bytes.setQuery(row, queries + row * keyWidth, keyWidth, queryLimbs);
  }

  /// Calls `body(count, limbs)` for the first group of rows that ByteProducts takes at once.
  template <typename Body>
  static HWY_INLINE void withByteGroup(Range own, int limbCount, const Body &body) {
    withConstant<ByteProducts::mostRows>(int(own.size()), [&](auto count) {
      if (limbCount == 2)
        body(count, std::integral_constant<int, 2>());
      else
        body(count, std::integral_constant<int, 3>());
    });
  }

  HWY_INLINE void multiplyKeysAsBytes(Range own, int firstScore) {
    for (; !own.empty(); own.begin += ByteProducts::mostRows)
      withByteGroup(own, queryLimbs, [&](auto count, auto limbs) {
        bytes.multiplyKeys<count, limbs>(runRows, keyWidth, int(own.begin), allScores, firstScore,
                                         lines);
      });
  }

  /// Returns the rows that it leaves to floats.
  HWY_INLINE Range multiplyValuesAsBytes(Range own, int firstWeight, int size) {
    for (bool suits = true; suits && !own.empty();)
      withByteGroup(own, weightLimbs, [&](auto count, auto limbs) {
        suits = ByteProducts::multiplyValues<count, limbs>(runRows, valueWidth,
                                                           allScores + own.begin, firstWeight, size,
                                                           sums + own.begin * valueWidth, lines);
        own.begin += suits ? count : 0;
      });
    return own;
  }

  /// Returns `done` plus the bytes that it read.
  template <typename Element, int Count, int Vectors>
  HWY_NOINLINE size_t multiplyValues(int first, int d, int firstWeight, int count, size_t done) {
    Vector tile[Count * Vectors];
    unrolled<Count * Vectors>([&](int index) { tile[index] = splat(0); });
    const auto order = orderFor<1>(count);
    for (int turn = 0; turn < count; ++turn) {
      const int key = order(turn);
      lines.advance<Vectors * lanes * sizeof(Element)>(done);
      unrolled<Vectors>([&](int v) {
        const Vector elements = load(runRows.row<Element>(key) + d + v * lanes);
        unrolled<Count>([&](int row) {
          Vector &sum = tile[row * Vectors + v];
          sum = hn::MulAdd(splat(allScores[first + row][firstWeight + key]), elements, sum);
        });
      });
    }
    unrolled<Count * Vectors>([&](int index) {
      float *total = sums + (first + index / Vectors) * valueWidth + d + index % Vectors * lanes;
      store(hn::Add(load(total), tile[index]), total);
    });
    return done;
  }

  const SequenceOperands *operands;
  Rows allRows;
  int keyWidth, valueWidth; // Padded.
  int stripCount;
  Strip strips[maxBundleRows];
  Strip *stripOf[maxBundleRows];
  RowStats stats[maxBundleRows];
  alignas(64) float queries[maxBundleRows * maxWidth];
  alignas(64) float sums[maxBundleRows * maxWidth];

  int queryLimbs, weightLimbs; // Up to `mostLimbs`, `bytes` computes that product.
  ByteProducts bytes;

  // The current block.
  int64_t firstKey;
  int blockSize;
  Blanks blanks = {};
  const char *tokens[4 * blockKeys]; // Prefetching looks up to two blocks past V.
  alignas(64) ScoreRow allScores[maxBundleRows];

  // The current step.
  int firstRow, rowCount, keyCount;
  Rows rows;
  Range keys;
  ScoreRow *scores;

  // The current run.
  bool scrambles;
  LineList lines;
  KeyRows runRows;
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_SHORT_TILE_INL_H
