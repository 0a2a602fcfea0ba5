// The arithmetic for the few rows of a decoding step, whose time goes to reading the cache. Lanes
// run along the width, and K and V are read where they lie, once for all rows.
#if defined(FLASHRT_CPU_SHORT_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_SHORT_TILE_INL_H
#undef FLASHRT_CPU_SHORT_TILE_INL_H
#else
#define FLASHRT_CPU_SHORT_TILE_INL_H
#endif

#include "cpu/KeyRows-inl.h"
#include "cpu/Scores-inl.h"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class ShortTile {
public:
  static constexpr int stripRows = fewRows;

  /// The rows may span several KV heads, each of which makes a strip.
  void begin(const SequenceOperands &newOperands, Rows newRows) {
    operands = &newOperands;
    allRows = newRows;
    keysAreLocated = false;
    valueWidth = operands->valueFormat.paddedWidth();
    for (size_t row = 0; row < allRows.size(); ++row) {
      operands->readQueries(allRows.subspan(row, 1),
                            allQueries + row * operands->queryFormat.paddedWidth());
      allStats[row] = {-INFINITY, 0};
    }
    std::fill_n(allSums, allRows.size() * valueWidth, 0.0F);
  }

  int stripSize(int first) const {
    const int64_t nextGroup =
        (operands->kvHeadOf(allRows[first]) + 1) * operands->problem.groupSize();
    const Rows rest = allRows.subspan(first);
    return int(std::ranges::find_if(rest, [&](Row row) { return row.head >= nextGroup; }) -
               rest.begin());
  }

  /// Of a row's scaled query.
  float queryNorm(int row) const {
    const int width = operands->queryFormat.paddedWidth();
    return normOf(allQueries + row * width, width);
  }

  void loadBlock(Range block, Blanks newBlanks, Range next) {
    firstKey = block.begin;
    blanks = newBlanks;
    nextKeys = next;
  }

  /// Starts a step, which the calls below continue. Each product prefetches the operand of the
  /// next, line for line, so that memory is never idle and pages cost nothing.
  void score(int firstRow, Range newKeys) {
    rowCount = stripSize(firstRow);
    rows = allRows.subspan(firstRow);
    queries = allQueries + firstRow * operands->queryFormat.paddedWidth();
    stats = allStats + firstRow;
    sums = allSums + firstRow * valueWidth;
    keys = newKeys;
    keyCount = int(keys.size());
    if (!std::exchange(keysAreLocated, false) || keys.begin != locatedKeys.begin ||
        keys.end != locatedKeys.end || locatedRow != firstRow)
      locate(operands->problem.key, rows[0], keys, keyRows);
    locate(operands->problem.value, rows[0], keys, valueRows);
    const RowFormat format = operands->keyFormat;
    forEachRowGroup(format, keyRows, blanks.keys,
                    [&]<typename Element>(Element, auto count, int first) {
                      multiplyKeys<Element, count>(first, format.paddedWidth());
                    });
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
    for (int row = 0; row < rowCount; ++row)
      updateSoftmax(row);
    locateNextKeys();
    forEachRowGroup(operands->valueFormat, valueRows, blanks.values,
                    [&]<typename Element>(Element, auto count, int first) {
                      multiplyValues<Element, count>(first);
                    });
  }

  /// Calls `emit(row, stats, sum)` for each row.
  template <typename Emit>
  void finish(const Emit &emit) {
    for (int row = 0; row < int(allRows.size()); ++row)
      emit(row, allStats[row], allSums + row * valueWidth);
  }

private:
  void locate(const flashrt_view &view, Row row, Range range, KeyRows &block) const {
    block.locate(*operands, view, operands->kvHeadOf(row), range);
  }

  /// The next step is likely to take the next strip over the same keys, or else the next block.
  void locateNextKeys() {
    const bool isLastStrip = rowCount == int(rows.size());
    locatedRow = isLastStrip ? 0 : int(rows.data() - allRows.data()) + rowCount;
    locatedKeys = isLastStrip ? nextKeys : keys;
    keysAreLocated = !locatedKeys.empty();
    if (keysAreLocated)
      locate(operands->problem.key, allRows[locatedRow], locatedKeys, keyRows);
  }

  /// Calls `body(element, count, first)` for groups of rows that fit the registers. A block that
  /// cannot be loaded in whole vectors is first widened.
  template <typename Body>
  HWY_INLINE void forEachRowGroup(RowFormat format, KeyRows &block, KeyBits blank,
                                  const Body &body) {
    if (format.vectorWidth() != format.paddedWidth()) {
      block.widen(format);
      format.dtype = FLASHRT_F32;
    }
    block.blank(blank >> (keys.begin - firstKey));
    withElement(format.dtype, [&](auto element) {
      int first = 0;
      auto take = [&]<int Count>() {
        if constexpr (Count <= lanes)
          for (; first + Count <= rowCount; first += Count)
            body(element, std::integral_constant<int, Count>(), first);
      };
      take.template operator()<4>();
      take.template operator()<2>();
      take.template operator()<1>();
    });
  }

  /// Takes as many keys at once as give one vector of scores.
  template <typename Element, int Count>
  HWY_NOINLINE void multiplyKeys(int first, int width) {
    constexpr int step = lanes / Count;
    for (int key = 0; key < keyCount; key += step) {
      Vector products[lanes];
      unrolled<lanes>([&](int index) { products[index] = splat(0); });
      for (int d = 0; d < width; d += lanes) {
        if (d * sizeof(Element) % lineBytes == 0)
          unrolled<step>([&](int k) { prefetch(valueRows.row<Element>(key + k) + d); });
        Vector elements[step];
        unrolled<step>([&](int k) { elements[k] = load(keyRows.row<Element>(key + k) + d); });
        unrolled<Count>([&](int row) {
          const Vector query = load(queries + (first + row) * width + d);
          unrolled<step>([&](int k) {
            products[row * step + k] = hn::MulAdd(query, elements[k], products[row * step + k]);
          });
        });
      }
      HWY_ALIGN float dots[lanes];
      store(sumEach(products), dots);
      unrolled<Count>(
          [&](int row) { std::copy_n(dots + row * step, step, scores[first + row] + key); });
    }
  }

  void updateSoftmax(int row) {
    float *weights = scores[row];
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
    decays[row] = weigh(stats[row].peak, hn::GetLane(peak));
    stats[row] = {hn::GetLane(peak),
                  stats[row].mass * decays[row] + hn::GetLane(hn::SumOfLanes(f32, mass))};
  }

  /// The registers hold only part of the width. Taking all parts of a few keys before the next few
  /// keeps reads and prefetches close to the order of memory, which gains a fifth with AVX2.
  template <typename Element, int Count>
  HWY_NOINLINE void multiplyValues(int first) {
    constexpr int vectors = has32Registers ? 4 : 2, run = 16;
    for (int key = 0; key < keyCount; key += run)
      for (int d = 0; d < valueWidth; d += vectors * lanes)
        withConstant<vectors>((valueWidth - d) / lanes, [&](auto left) {
          addValues<Element, Count, left>(first, d, key, std::min(key + run, keyCount));
        });
  }

  template <typename Element, int Count, int Vectors>
  HWY_NOINLINE void addValues(int first, int d, int begin, int end) {
    Vector tile[Count * Vectors];
    unrolled<Count * Vectors>([&](int index) { tile[index] = splat(0); });
    for (int key = begin; key < end; ++key) {
      unrolled<Vectors>([&](int v) {
        if (v * lanes * sizeof(Element) % lineBytes == 0)
          prefetch(keyRows.row<Element>(key) + d + v * lanes);
        const Vector elements = load(valueRows.row<Element>(key) + d + v * lanes);
        unrolled<Count>([&](int row) {
          Vector &sum = tile[row * Vectors + v];
          sum = hn::MulAdd(splat(scores[first + row][key]), elements, sum);
        });
      });
    }
    unrolled<Count * Vectors>([&](int index) {
      const int row = first + index / Vectors;
      float *total = sums + row * valueWidth + d + index % Vectors * lanes;
      store(hn::MulAdd(load(total), splat(begin == 0 ? decays[row] : 1), tile[index]), total);
    });
  }

  const SequenceOperands *operands;
  Rows allRows;
  int valueWidth;   // Padded.
  int64_t firstKey; // Of the block.
  Blanks blanks;
  Range nextKeys;
  bool keysAreLocated; // Whether keyRows holds these keys for the strip from this row:
  Range locatedKeys;
  int locatedRow;
  RowStats allStats[maxBundleRows];
  alignas(64) float allQueries[maxBundleRows * maxWidth];
  alignas(64) float allSums[maxBundleRows * maxWidth];

  // The current step. Its rows are the first `rowCount` of these.
  Rows rows;
  const float *queries;
  RowStats *stats;
  float *sums;
  Range keys;
  int rowCount, keyCount;
  float decays[stripRows]; // What the step scales earlier sums by.
  alignas(64) float scores[stripRows][blockKeys + lanes];
  KeyRows keyRows, valueRows;
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_SHORT_TILE_INL_H
