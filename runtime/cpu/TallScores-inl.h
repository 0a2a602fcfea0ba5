// The scores of many rows, and the products that both passes are made of. Each lane holds a row, so
// a softmax needs no sum across lanes, and vectors of rows multiply single elements of K or V.
#if defined(FLASHRT_CPU_TALL_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_TALL_SCORES_INL_H
#undef FLASHRT_CPU_TALL_SCORES_INL_H
#else
#define FLASHRT_CPU_TALL_SCORES_INL_H
#endif

#include "cpu/Dropout-inl.h"
#include "cpu/Products-inl.h"
#include "cpu/Scores-inl.h"
#include "cpu/Visibility-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class TallScores {
public:
  static constexpr int stripRows = stripVectors * lanes;
  static_assert(wholeStrips % stripRows == 0 && maxGradientRows % stripRows == 0);

  Lookahead lookahead;

  int stripSize(int first) const { return std::min(stripRows, int(rows.size()) - first); }

  /// Of a row's scaled query. It is measured only under penalty.
  float queryNorm(int row) const { return queryNorms[row]; }

  void loadBlock(Range keys, Blanks newBlanks, Range next) {
    locateBlock(keys, newBlanks, next);
    const Problem &problem = operands->problem;
    float scales[blockKeys];
    if (!readsInPlace(problem.key, operands->keyFormat))
      keyRows.widen(operands->keyFormat,
                    operands->readScales(problem.key_scale, kvHead, keys, scales));
    if (valuesInKeys)
      valueRows.follow(keyRows);
    else if (!readsInPlace(problem.value, operands->valueFormat))
      valueRows.widen(operands->valueFormat,
                      operands->readScales(problem.value_scale, kvHead, keys, scales));
    blankBlock();
  }

  /// Starts a step for the strip of rows from `first`. The calls below continue it.
  void score(int first, Range keys) {
    startStrip(first, keys);
    multiply(queries, keyRows, operands->keyFormat, scores);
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

  void applyFunction() {
    changeRows(scores, [&](int row, float *elements) {
      applyScoreFunction(*operands, rows[strip.first + row], strip.keys, elements);
    });
  }

  void hide(const Sight<stripRows> &sight, Hiding hiding) { hideIn(scores, sight, hiding); }

  void round(flashrt_dtype type) { roundScores(scores, strip.keyCount * stripRows, type); }

protected:
  /// The last register tile of a block may overhang it. What it computes there is never used.
  static constexpr int paddedKeys = blockKeys + mostColumns;

  using StripMatrix = float[paddedKeys * stripRows]; // [key][row]

  /// The rows share one KV head.
  void begin(const SequenceOperands &newOperands, Rows newRows) {
    setRows(newOperands, newRows);
    for (int first = 0; first < int(rows.size()); first += lanes) {
      operands->readQueries(vectorOfRows(first), square);
      toColumns(square, first, keyWidth, queries);
      if (operands->problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY)
        measureQueries(first);
    }
  }

  void setRows(const SequenceOperands &newOperands, Rows newRows) {
    operands = &newOperands;
    rows = newRows;
    kvHead = operands->kvHeadOf(rows[0]);
    keyWidth = operands->keyFormat.paddedWidth();
    valueWidth = operands->valueFormat.paddedWidth();
    // A product may read a row up to its padded width, where the key's other columns would be.
    valuesInKeys = valueWidth == operands->valueFormat.width && operands->problem.valuesInKeys();
    if (operands->problem.dropout > 0)
      dropout = dropoutOf(operands->problem);
    const int strips = paddedRows() / stripRows;
    lookahead.blockRate = 1 + 2 * blockKeys / (strips * (blockKeys + valueWidth) / tileColumns);
  }

  void locateBlock(Range keys, Blanks newBlanks, Range next) {
    firstKey = keys.begin;
    blanks = newBlanks;
    nextKeys = next;
    keyRows.locate(*operands, operands->problem.key, kvHead, keys);
    valueRows.locate(*operands, operands->problem.value, kvHead, keys);
    lookahead.nextBlock.clear();
    if (valuesInKeys)
      lookahead.nextBlock.addKeys(*operands, operands->problem.key, operands->keyFormat, kvHead,
                                  next);
    else
      lookahead.nextBlock.addKeys(*operands, kvHead, next);
  }

  void blankBlock() {
    keyRows.blank(blanks.keys);
    valueRows.blank(blanks.values);
  }

  void startStrip(int first, Range keys) {
    strip = {first, stripSize(first), keys, int(keys.size())};
  }

  KeySpan atStrip(const KeyRows &block) const {
    return {block, int(strip.keys.begin - firstKey), strip.keyCount};
  }

  static float *columnsOf(float *matrix, int row, int width) {
    return matrix + row / stripRows * stripRows * width + row % stripRows;
  }

  int paddedRows() const { return roundUp(int(rows.size()), stripRows); }
  Rows vectorOfRows(int first) const {
    return rows.subspan(first, std::min(lanes, int(rows.size()) - first));
  }

  /// Turns a vector's worth of rows into a matrix laid out as [strip][d][row]. Those past the last
  /// become zero on both sides.
  void toColumns(float *from, int first, int width, float *matrix) const {
    std::fill(from + vectorOfRows(first).size() * width, from + lanes * width, 0.0F);
    for (int d = 0; d < width; d += lanes)
      transpose(from + d, width, columnsOf(matrix, first, width) + d * stripRows, stripRows);
  }

  /// Calls `visit(row, elements)` for each row of such a matrix.
  template <typename Visit>
  void forEachRowOf(float *matrix, int width, const Visit &visit) {
    for (int first = 0; first < int(rows.size()); first += lanes) {
      for (int d = 0; d < width; d += lanes)
        transpose(columnsOf(matrix, first, width) + d * stripRows, stripRows, square + d, width);
      for (int row = 0; row < int(vectorOfRows(first).size()); ++row)
        visit(first + row, square + row * width);
    }
  }

  /// dots[key][row] = matrix[row] . block[key], for the strip.
  void multiply(const float *matrix, const KeyRows &block, RowFormat format, float *dots) {
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) {
      multiplyByKeys<vectors>(Singles(), matrix + strip.first * format.paddedWidth(),
                              atStrip(block), roundUp(format.width, 4), dots, lookahead);
    });
  }

  /// matrix[row] = decays[row] * matrix[row] + the sum over keys of weights[key][row] * block[key].
  void addWeighted(const float *weights, const KeyRows &block, RowFormat format,
                   const float *decays, float *matrix) {
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) {
      multiplyByWeights<vectors, Singles>(weights, atStrip(block), format.width, decays,
                                          matrix + strip.first * format.paddedWidth(), lookahead);
    });
  }

  /// Calls `change(row, elements)` for each row of a strip's matrix, with its keys side by side. A
  /// caller's function wants them so, since its tables are then read as whole vectors.
  template <typename Change>
  HWY_NOINLINE void changeRows(float *matrix, const Change &change) {
    [[maybe_unused]] const KeepSubnormals exact;
    for (int first = 0; first < strip.rowCount; first += lanes) {
      for (int key = 0; key < strip.keyCount; key += lanes)
        transpose(matrix + key * stripRows + first, stripRows, square + key, blockKeys);
      for (int row = 0; row < std::min(lanes, strip.rowCount - first); ++row)
        change(first + row, square + row * blockKeys);
      for (int key = 0; key < strip.keyCount; key += lanes)
        transpose(square + key, blockKeys, matrix + key * stripRows + first, stripRows);
    }
  }

  void hideIn(float *matrix, const Sight<stripRows> &sight, Hiding hiding) const {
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
                       matrix + (base + key) * stripRows + row);
      }
    }
  }

  /// Draws the strip's dropout, which drop() then applies.
  HWY_NOINLINE void draw() {
    HWY_ALIGN uint32_t heads[stripRows] = {}, positions[stripRows] = {};
    for (int row = 0; row < strip.rowCount; ++row) {
      heads[row] = uint32_t(operands->problem.first_head + rows[strip.first + row].head);
      positions[row] = uint32_t(rows[strip.first + row].query);
    }
    const int64_t firstRun = strip.keys.begin / drawnKeys;
    for (int64_t run = firstRun; run * drawnKeys < strip.keys.end; ++run)
      drawKeptKeys<stripRows>(dropout, uint32_t(operands->b), heads, positions,
                              uint32_t(run * drawnKeys), kept[run - firstRun]);
  }

  HWY_NOINLINE void drop(float *matrix) const {
    const unsigned skipped = strip.keys.begin % drawnKeys;
    for (unsigned key = skipped, end = key + strip.keyCount; key < end; ++key, matrix += stripRows)
      for (int row = 0; row < stripRows; row += lanes)
        Hiding{0}.apply(hn::Load(i32, kept[key / drawnKeys] + row), bits(1 << key % drawnKeys),
                        matrix + row);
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
  bool valuesInKeys;        // If so, one copy of a block serves both products.
  int64_t kvHead;
  int64_t firstKey; // Of keyRows and valueRows.
  Blanks blanks;
  Range nextKeys;
  Strip strip;
  Dropout dropout;

  alignas(64) int32_t kept[blockKeys / drawnKeys + 1][stripRows];
  alignas(64) float square[lanes * maxWidth]; // A vector's worth of rows, untransposed.
  alignas(64) float queryNorms[maxTileRows];
  alignas(64) StripMatrix scores;
  KeyRows keyRows, valueRows;
  alignas(64) float queries[maxTileElements]; // [strip][d][row]

private:
  /// Whether the products can take the rows as they lie, and lose nothing by it. Rows that are a
  /// multiple of 2 KiB apart share few sets of the caches, so many strips are better off with a
  /// copy.
  bool readsInPlace(const flashrt_view &view, RowFormat format) const {
    const bool crowded = view.strides[2] % 512 == 0 && int(rows.size()) > 2 * stripRows;
    return format.dtype == FLASHRT_F32 && format.stride == 1 && format.width % mostColumns == 0 &&
           !crowded;
  }

  void measureQueries(int first) {
    const float *columns = columnsOf(queries, first, keyWidth);
    Vector squares[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (int d = 0; d < keyWidth; d += 4)
      unrolled<4>([&](int next) {
        const Vector elements = load(columns + (d + next) * stripRows);
        squares[next] = hn::MulAdd(elements, elements, squares[next]);
      });
    const Vector sum = hn::Add(hn::Add(squares[0], squares[1]), hn::Add(squares[2], squares[3]));
    store(hn::Sqrt(sum), queryNorms + first);
  }

  void prefetchBias() {
    const bool isLast = strip.first + stripRows >= int(rows.size());
    const Rows next = rows.subspan(isLast ? 0 : strip.first + stripRows);
    lookahead.nextStrip.clear();
    lookahead.nextStrip.addBias(*operands, next.first(std::min<size_t>(stripRows, next.size())),
                                isLast ? nextKeys : strip.keys);
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_TALL_SCORES_INL_H
