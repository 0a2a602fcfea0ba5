// The arithmetic for the few rows of a decoding step, whose time goes to reading the cache. Lanes
// run along the width, and K and V are read where they lie, once for all rows.
#if defined(FLASHRT_CPU_SHORT_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_SHORT_TILE_INL_H
#undef FLASHRT_CPU_SHORT_TILE_INL_H
#else
#define FLASHRT_CPU_SHORT_TILE_INL_H
#endif

#include "cpu/Scores-inl.h"
#include "cpu/Visibility-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class ShortTile {
public:
  static constexpr int stripRows = fewRows;

  /// The rows may span several KV heads, each of which makes a strip.
  void begin(const SequenceOperands &newOperands, Rows newRows) {
    operands = &newOperands;
    allRows = newRows;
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
  /// next, element for element, so that memory is never idle and pages cost nothing.
  void score(int firstRow, Range newKeys) {
    rowCount = stripSize(firstRow);
    rows = allRows.subspan(firstRow);
    queries = allQueries + firstRow * operands->queryFormat.paddedWidth();
    stats = allStats + firstRow;
    sums = allSums + firstRow * valueWidth;
    keys = newKeys;
    keyCount = int(keys.size());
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
    if (rowCount < int(rows.size()))
      locate(operands->problem.key, rows[rowCount], keys, keyRows);
    else if (!nextKeys.empty())
      locate(operands->problem.key, allRows[0], nextKeys, keyRows);
    const RowFormat format = operands->valueFormat;
    forEachRowGroup(format, valueRows, blanks.values,
                    [&]<typename Element>(Element, auto count, int first) {
                      constexpr int vectors = has32Registers ? 4 : 2;
                      const int width = format.paddedWidth();
                      for (int d = 0; d < width; d += vectors * lanes)
                        withConstant<vectors>((width - d) / lanes, [&](auto left) {
                          multiplyValues<Element, count, left>(first, d);
                        });
                    });
  }

  /// Calls `emit(row, stats, sum)` for each row.
  template <typename Emit>
  void finish(const Emit &emit) {
    for (int row = 0; row < int(allRows.size()); ++row)
      emit(row, allStats[row], allSums + row * valueWidth);
  }

private:
  using Addresses = const char *[blockKeys];

  /// The list's unused entries repeat the last key, so that products may overhang the range.
  void locate(const flashrt_view &view, Row row, Range range, Addresses &addresses) const {
    operands->locate(view, operands->kvHeadOf(row), range, addresses);
    std::fill(addresses + range.size(), addresses + blockKeys, addresses[range.size() - 1]);
  }

  /// Calls `body(element, count, first)` for groups of rows that fit the registers. If the operand
  /// cannot be loaded in whole vectors, `addresses` is first pointed at a widened copy.
  template <typename Body>
  HWY_INLINE void forEachRowGroup(RowFormat format, Addresses &addresses, KeyBits blank,
                                  const Body &body) {
    if (const int width = format.paddedWidth(); format.vectorWidth() != width) {
      readRows(format, addresses, keyCount, widened, width);
      for (int key = 0; key < blockKeys; ++key)
        addresses[key] = reinterpret_cast<const char *>(widened + key * width);
      format.dtype = FLASHRT_F32;
    }
    forEachBit(blank >> (keys.begin - firstKey),
               [&](int key) { addresses[key] = reinterpret_cast<const char *>(zeroRow); });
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

  /// Loads elements `d` onwards of a row, and asks the L2 cache for those of the row `ahead`.
  template <typename Element>
  static HWY_INLINE Vector stream(const char *row, const char *ahead, int d) {
    __builtin_prefetch(ahead + d * sizeof(Element), 0, 2);
    return load(reinterpret_cast<const Element *>(row) + d);
  }

  /// Takes as many keys at once as give one vector of scores.
  template <typename Element, int Count>
  HWY_NOINLINE void multiplyKeys(int first, int width) {
    constexpr int step = lanes / Count;
    for (int key = 0; key < keyCount; key += step) {
      Vector products[lanes];
      unrolled<lanes>([&](int index) { products[index] = splat(0); });
      for (int d = 0; d < width; d += lanes) {
        unrolled<step>([&](int k) {
          const Vector elements = stream<Element>(keyRows[key + k], valueRows[key + k], d);
          unrolled<Count>([&](int row) {
            Vector &product = products[row * step + k];
            product = hn::MulAdd(load(queries + (first + row) * width + d), elements, product);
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

  template <typename Element, int Count, int Vectors>
  HWY_NOINLINE void multiplyValues(int first, int d) {
    Vector tile[Count * Vectors];
    unrolled<Count * Vectors>([&](int index) { tile[index] = splat(0); });
    for (int key = 0; key < keyCount; ++key) {
      unrolled<Vectors>([&](int v) {
        const Vector elements = stream<Element>(valueRows[key], keyRows[key], d + v * lanes);
        unrolled<Count>([&](int row) {
          Vector &sum = tile[row * Vectors + v];
          sum = hn::MulAdd(splat(scores[first + row][key]), elements, sum);
        });
      });
    }
    unrolled<Count * Vectors>([&](int index) {
      const int row = first + index / Vectors;
      float *total = sums + row * valueWidth + d + index % Vectors * lanes;
      store(hn::MulAdd(load(total), splat(decays[row]), tile[index]), total);
    });
  }

  const SequenceOperands *operands;
  Rows allRows;
  int valueWidth;   // Padded.
  int64_t firstKey; // Of the block.
  Blanks blanks;
  Range nextKeys;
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
  Addresses keyRows, valueRows;
  float decays[stripRows]; // What the step scales earlier sums by.
  alignas(64) float scores[stripRows][blockKeys + lanes];
  alignas(64) float widened[blockKeys * maxWidth];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_SHORT_TILE_INL_H
