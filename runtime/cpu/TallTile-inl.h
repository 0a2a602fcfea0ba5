// The arithmetic for many rows. Each lane holds a row, so the softmax needs no sum across lanes,
// and both products multiply vectors of rows by single elements of K or V.
#if defined(FLASHRT_CPU_TALL_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_TALL_TILE_INL_H
#undef FLASHRT_CPU_TALL_TILE_INL_H
#else
#define FLASHRT_CPU_TALL_TILE_INL_H
#endif

#include "cpu/Lookahead-inl.h"
#include "cpu/Scores-inl.h"
#include "cpu/Visibility-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// A register tile is up to `stripVectors` vectors of rows by `tileColumns` keys or elements of V.
/// On Zen 5, 2 x 8 is as fast as 3 x 8 and wastes less along a causal diagonal.
constexpr int stripVectors = lanes == 16 ? 2 : 3;
constexpr int tileColumns = lanes == 16 ? 8 : 4;

template <int Vectors>
struct RegisterTile {
  Vector sums[tileColumns][Vectors];

  HWY_INLINE RegisterTile() {
    forEach([](Vector &sum, int, int) { sum = splat(0); });
  }

  /// Calls `body(sum, column, row)`, with the first row of each vector.
  template <typename Body>
  HWY_INLINE void forEach(const Body &body) {
    unrolled<tileColumns>([&](int column) {
      unrolled<Vectors>([&](int vector) { body(sums[column][vector], column, vector * lanes); });
    });
  }

  HWY_INLINE void addOuterProduct(const float *rows, const float *columns, int columnPitch) {
    Vector loaded[Vectors];
    unrolled<Vectors>([&](int vector) { loaded[vector] = load(rows + vector * lanes); });
    unrolled<tileColumns>([&](int column) {
      const Vector factor = splat(columns[column * columnPitch]);
      unrolled<Vectors>([&](int vector) {
        sums[column][vector] = hn::MulAdd(loaded[vector], factor, sums[column][vector]);
        keepInOrder(sums[column][vector]);
      });
    });
  }
};

class TallTile {
public:
  static constexpr int stripRows = stripVectors * lanes;
  static_assert(maxTileRows % stripRows == 0);

  Lookahead lookahead;

  /// The rows share one KV head.
  void begin(const SequenceOperands &newOperands, Rows newRows) {
    operands = &newOperands;
    rows = newRows;
    keyWidth = operands->keyFormat.paddedWidth();
    valueWidth = operands->valueFormat.paddedWidth();
    const int count = int(rows.size());
    for (int first = 0; first < count; first += lanes) {
      const int present = std::min(lanes, count - first);
      operands->readQueries(rows.subspan(first, present), square);
      std::fill(square + present * keyWidth, square + lanes * keyWidth, 0.0F);
      float *transposed = columnsOf(queries, first, keyWidth);
      for (int d = 0; d < keyWidth; d += lanes)
        transpose(square + d, keyWidth, transposed + d * stripRows, stripRows);
      store(splat(-INFINITY), peaks + first);
      store(splat(0), masses + first);
    }
    const int strips = int(ceilDiv(count, stripRows));
    std::fill_n(sums, strips * stripRows * valueWidth, 0.0F);
    lookahead.blockRate = 1 + 2 * blockKeys / (strips * (blockKeys + valueWidth) / tileColumns);
  }

  int stripSize(int first) const { return std::min(stripRows, int(rows.size()) - first); }

  /// Widens a block of K and V into panels, in which the products find every element at a constant
  /// offset whatever the type, strides and pages. All strips share the cost.
  void loadBlock(Range keys, Range next) {
    const char *addresses[blockKeys];
    const int64_t g = operands->kvHeadOf(rows[0]);
    firstKey = keys.begin;
    nextKeys = next;
    operands->locate(operands->problem.key, g, keys, addresses);
    readRows(operands->keyFormat, addresses, keys.size(), keyPanels, panelWidth, panelPitch);
    operands->locate(operands->problem.value, g, keys, addresses);
    readRows(operands->valueFormat, addresses, keys.size(), valuePanels, panelWidth, panelPitch);
    lookahead.nextBlock.clear();
    lookahead.nextBlock.addKeys(*operands, g, next);
  }

  /// Starts a step for the strip of rows from `first`. The calls below continue it.
  void score(int first, Range keys) {
    strip = {first, stripSize(first), keys, int(keys.size())};
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) { multiplyKeys<vectors>(); });
  }

  void cap(float limit) { capScores(scores, strip.keyCount * stripRows, limit); }

  void addTerms() {
    if (operands->problem.bias.data)
      prefetchBias();
    for (int first = 0; first < strip.rowCount; first += lanes) {
      for (int row = 0; row < std::min(lanes, strip.rowCount - first); ++row)
        computeTerms(*operands, rows[strip.first + first + row], strip.keys,
                     square + row * blockKeys);
      for (int key = 0; key < strip.keyCount; key += lanes) {
        HWY_ALIGN float terms[lanes * lanes];
        transpose(square + key, blockKeys, terms, lanes);
        unrolled<lanes>([&](int index) {
          float *target = scores + (key + index) * stripRows + first;
          store(hn::Add(load(target), load(terms + index * lanes)), target);
        });
      }
    }
  }

  void hide(const Sight<stripRows> &sight, Hiding hiding) {
    for (int base = 0; base < strip.keyCount; base += 32) {
      auto pending = uint32_t(sight.partlyHidden >> base);
      if (pending == 0)
        continue;
      HWY_ALIGN int32_t words[stripRows] = {};
      for (int row = 0; row < strip.rowCount; ++row)
        words[row] = int32_t(sight.ofRow[row] >> base);
      for (; pending != 0; pending &= pending - 1) {
        const int key = __builtin_ctz(pending);
        for (int row = 0; row < strip.rowCount; row += lanes)
          hiding.apply(hn::Load(i32, words + row), bits(int32_t(1U << key)),
                       scores + (base + key) * stripRows + row);
      }
    }
  }

  void accumulate() {
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) {
      updateSoftmax<vectors>();
      multiplyValues<vectors>();
    });
  }

  /// Calls `emit(row, stats, sum)` for each row.
  template <typename Emit>
  void finish(const Emit &emit) {
    const int count = int(rows.size());
    for (int first = 0; first < count; first += lanes) {
      const float *transposed = columnsOf(sums, first, valueWidth);
      for (int d = 0; d < valueWidth; d += lanes)
        transpose(transposed + d * stripRows, stripRows, square + d, valueWidth);
      for (int row = first; row < std::min(first + lanes, count); ++row)
        emit(row, RowStats{peaks[row], masses[row]}, square + (row - first) * valueWidth);
    }
  }

private:
  /// The last register tile of a block may overhang it. What it computes there is never used.
  static constexpr int paddedKeys = blockKeys + tileColumns;
  /// The odd row keeps a key's panels in different sets of the cache.
  static constexpr int panelPitch = (paddedKeys + 1) * panelWidth;

  /// In a matrix laid out as [strip][d][row], the first element of `row`.
  static float *columnsOf(float *matrix, int row, int width) {
    return matrix + row / stripRows * stripRows * width + row % stripRows;
  }

  void prefetchBias() {
    const bool isLast = strip.first + stripRows >= int(rows.size());
    const Rows next = rows.subspan(isLast ? 0 : strip.first + stripRows);
    lookahead.nextStrip.clear();
    lookahead.nextStrip.addBias(*operands, next.first(std::min<size_t>(stripRows, next.size())),
                                isLast ? nextKeys : strip.keys);
  }

  template <int Vectors>
  HWY_NOINLINE void multiplyKeys() {
    const float *stripQueries = queries + strip.first * keyWidth;
    const float *keys = keyPanels + (strip.keys.begin - firstKey) * panelWidth;
    for (int key = 0, count = strip.keyCount; key < count; key += tileColumns) {
      lookahead.advance();
      RegisterTile<Vectors> tile;
      const float *query = stripQueries, *panel = keys + key * panelWidth;
      for (int left = keyWidth; left > 0; left -= panelWidth, panel += panelPitch) {
#pragma GCC unroll 2
        for (int d = 0; d < panelWidth; ++d, query += stripRows)
          tile.addOuterProduct(query, panel + d, panelWidth);
      }
      tile.forEach([&](Vector sum, int column, int row) {
        store(sum, scores + (key + column) * stripRows + row);
      });
    }
  }

  /// Turns the scores into weights below each row's new peak.
  template <int Vectors>
  HWY_NOINLINE void updateSoftmax() {
    float *const end = scores + strip.keyCount * stripRows;
    float *oldPeaks = peaks + strip.first, *oldMasses = masses + strip.first;
    Vector peak[Vectors], mass[Vectors];
    unrolled<Vectors>([&](int v) { peak[v] = load(oldPeaks + v * lanes), mass[v] = splat(0); });
    for (const float *key = scores; key < end; key += stripRows)
      unrolled<Vectors>([&](int v) { peak[v] = hn::Max(load(key + v * lanes), peak[v]); });
    for (float *key = scores; key < end; key += stripRows) {
      unrolled<Vectors>([&](int v) {
        const Vector weight = weigh(load(key + v * lanes), peak[v]);
        store(weight, key + v * lanes);
        mass[v] = hn::Add(mass[v], weight);
      });
    }
    unrolled<Vectors>([&](int v) {
      const Vector decay = weigh(load(oldPeaks + v * lanes), peak[v]);
      store(decay, decays + v * lanes);
      store(peak[v], oldPeaks + v * lanes);
      store(hn::MulAdd(load(oldMasses + v * lanes), decay, mass[v]), oldMasses + v * lanes);
    });
  }

  template <int Vectors>
  HWY_NOINLINE void multiplyValues() {
    float *stripSums = sums + strip.first * valueWidth;
    const float *values = valuePanels + (strip.keys.begin - firstKey) * panelWidth;
    const int count = strip.keyCount;
    for (int d = 0, width = operands->valueFormat.width; d < width; d += tileColumns) {
      lookahead.advance();
      RegisterTile<Vectors> tile;
      const float *panel = values + inPanels(d, panelPitch);
#pragma GCC unroll 2
      for (int key = 0; key < count; ++key)
        tile.addOuterProduct(scores + key * stripRows, panel + key * panelWidth, 1);
      tile.forEach([&](Vector sum, int column, int row) {
        float *total = stripSums + (d + column) * stripRows + row;
        store(hn::MulAdd(load(total), load(decays + row), sum), total);
      });
    }
  }

  struct Strip {
    int first, rowCount;
    Range keys;
    int keyCount;

    int vectors() const { return (rowCount + lanes - 1) / lanes; }
  };

  const SequenceOperands *operands;
  Rows rows;
  int keyWidth, valueWidth; // Padded.
  int64_t firstKey;         // Of the panels.
  Range nextKeys;
  Strip strip;

  alignas(64) float peaks[maxTileRows];
  alignas(64) float masses[maxTileRows];
  alignas(64) float decays[stripRows];              // What the latest step scales earlier sums by.
  alignas(64) float square[lanes * maxWidth];       // A vector's worth of rows, untransposed.
  alignas(64) float scores[paddedKeys * stripRows]; // [key][row]
  alignas(64) float keyPanels[maxWidth / panelWidth * panelPitch]; // [panel][key][d]
  alignas(64) float valuePanels[maxWidth / panelWidth * panelPitch];
  alignas(64) float queries[maxTileRows * maxWidth]; // [strip][d][row]
  alignas(64) float sums[maxTileRows * maxWidth];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_TALL_TILE_INL_H
