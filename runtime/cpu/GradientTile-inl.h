// The arithmetic of the backward pass: five products for each strip of rows and block of keys.
//
//   S = Q K'    dP = dO V'    dS = P * (dP - delta), where delta = dO . O - dlse
//   dQ += dS K    dK += dS' Q    dV += P' dO
#if defined(FLASHRT_CPU_GRADIENT_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_GRADIENT_TILE_INL_H
#undef FLASHRT_CPU_GRADIENT_TILE_INL_H
#else
#define FLASHRT_CPU_GRADIENT_TILE_INL_H
#endif

#include "cpu/ReplayTile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class GradientTile : public ReplayTile {
public:
  /// Returns the keys that the rows give gradients to.
  Range begin(const SequenceOperands &newOperands, Rows newRows, Range keys, TallTile &forward,
              KeyNorms &keyNorms) {
    TallScores::begin(newOperands, newRows);
    recover(forward, keys, keyNorms);
    std::fill_n(ones, stripRows, 1.0F);
    std::fill_n(gradQueries, paddedRows() * keyWidth, 0.0F);
    for (int first = 0; first < int(rows.size()); first += lanes)
      readVectorOfRows(first);
    hasPartialMeans = false;
    for (int row = 0; row < int(rows.size()); ++row)
      hasPartialMeans |= givesPartialMean(row);
    return hasPartialMeans ? operands->allKeys() : keysToReplay(keys);
  }

  /// Takes the rows over the first block of `keys`, adding to grad_bias if there is one. Returns
  /// whether the block has gradients for addBlockTo().
  bool runBlock(Range keys) {
    block = firstBlock(keys);
    blockIsSeen = false;
    replay(*this, keys);
    if (hasPartialMeans)
      addPartialMeans();
    return blockIsSeen;
  }

  /// Moves on from a block without gradients, past those that the map hides from all the rows.
  void skipFrom(Range &keys) const {
    if (!hasPartialMeans && !hasUnclearRows())
      skipHiddenBlocks(*operands, rows, keys);
  }

  /// The sums are [key][d] over the sequence's keys, at the padded widths.
  void addBlockTo(float *keySums, float *valueSums) const {
    addRow(gradKeys, 1, int(block.size()) * keyWidth, keySums + block.begin * keyWidth);
    addRow(gradValues, 1, int(block.size()) * valueWidth, valueSums + block.begin * valueWidth);
  }

  /// Adds what the rows that are the mean of all values send to each, and each row's share of its
  /// sink's gradient.
  void addRowsTo(float *meanSum, double *sinkSums) {
    const Problem &problem = operands->problem;
    for (int row = 0; row < int(rows.size()); ++row) {
      const Softmax &softmax = softmaxes[row];
      if (softmax.averagedKeys > 0 && !givesPartialMean(row))
        addRow(shareOfMean(row), 1, valueWidth, meanSum);
      if (const float sink = sinkOf(problem, rows[row]); sinkSums && sink != -INFINITY)
        sinkSums[rows[row].head] -= softmax.factor * weigh(sink, softmax.peak) * deltas[row];
    }
  }

  void writeGradQueries() {
    const flashrt_view &view = operands->problem.grad_query;
    forEachRowOf(gradQueries, keyWidth, [&](int row, const float *sum) {
      writeRow({view, operands->problem.key_width}, softmaxes[row].usesQuery ? sum : zeroRow,
               operands->scale(), operands->locate(view, rows[row]));
    });
  }

  // The main loop's steps, where they differ from those of TallScores.

  void cap(float limit) { capScores(scores, strip.keyCount * stripRows, limit, capSlopes); }

  void applyFunction() {
    changeRows(scores, [&](int row, float *elements) {
      std::copy_n(elements, blockKeys, functionArguments[row]);
      applyScoreFunction(*operands, rows[strip.first + row], strip.keys, elements);
    });
  }

  void hide(const Sight<stripRows> &sight, Hiding hiding) {
    TallScores::hide(sight, hiding);
    filled = hiding.excludes() || hiding.addsOwnScore ? nullptr : &sight;
  }

  void accumulate() {
    const Problem &problem = operands->problem;
    openBlock();
    multiply(gradOutputs, valueRows, operands->valueFormat, gradScores);
    if (problem.dropout > 0) {
      draw();
      drop(gradScores);
    }
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) { differentiate<vectors>(); });
    if (problem.dropout > 0)
      drop(scores);
    // A fill stops the gradient: before it reaches the bias, or between bias and product.
    const Sight<stripRows> *const stopped = std::exchange(filled, nullptr);
    if (stopped && !problem.biasesHiddenKeys())
      hideIn(gradScores, *stopped, {0});
    if (problem.hasScoreFunction())
      passThroughFunction();
    if (problem.grad_bias.data)
      addToGradBias();
    if (stopped && problem.biasesHiddenKeys())
      hideIn(gradScores, *stopped, {0});
    for (int index = 0; problem.cap != 0 && index < strip.keyCount * stripRows; index += lanes)
      store(weighted(load(gradScores + index), load(capSlopes + index)), gradScores + index);

    addTransposed(scores, gradOutputRows, valueWidth, gradValues);
    addTransposed(gradScores, queryRows, keyWidth, gradKeys);
    addWeighted(gradScores, keyRows, operands->keyFormat, ones, gradQueries);
    clearBlanks(blanks.keys, keyWidth, gradKeys);
    clearBlanks(blanks.values, valueWidth, gradValues);
  }

private:
  void openBlock() {
    if (std::exchange(blockIsSeen, true))
      return;
    std::fill_n(gradKeys, block.size() * keyWidth, 0.0F);
    std::fill_n(gradValues, block.size() * valueWidth, 0.0F);
  }

  /// Padding gets no gradient, not even zero times a row's NaN.
  void clearBlanks(KeyBits keys, int width, float *sums) const {
    sums += (firstKey - block.begin) * width;
    forEachBit(keys, [&](int key) { std::fill_n(sums + key * width, width, 0.0F); });
  }

  /// Whether the row is the mean of some values only, which takes an infinite query or key.
  bool givesPartialMean(int row) const {
    const int64_t count = softmaxes[row].averagedKeys;
    return count > 0 && count < operands->sequence.keys.count;
  }

  /// What a row that gives a mean sends to each of its values.
  const float *shareOfMean(int row) {
    const Problem &problem = operands->problem;
    operands->read(problem.grad_output, problem.value_width, rows.subspan(row, 1),
                   1 / float(softmaxes[row].averagedKeys), square);
    return square;
  }

  HWY_NOINLINE void addPartialMeans() {
    openBlock();
    for (int row = 0; row < int(rows.size()); ++row) {
      if (!givesPartialMean(row))
        continue;
      const float *share = shareOfMean(row);
      forEachBit(hiddenKeys(*operands, rows[row], block),
                 [&](int key) { addRow(share, 1, valueWidth, gradValues + key * valueWidth); });
    }
  }

  /// Dropout's scale goes into dO, through which it reaches both dP and dV.
  void readVectorOfRows(int first) {
    const Problem &problem = operands->problem;
    const Rows some = vectorOfRows(first);
    float *gradients = gradOutputRows + first * valueWidth;
    operands->readQueries(some, queryRows + first * keyWidth);
    operands->read(problem.grad_output, problem.value_width, some, 1 / (1 - problem.dropout),
                   gradients);
    // Where all of a row's weights are zero they would not stop a NaN.
    for (int row = first; row < first + int(some.size()); ++row) {
      if (!softmaxes[row].usesQuery)
        std::fill_n(queryRows + row * keyWidth, keyWidth, 0.0F);
      if (!softmaxes[row].pass)
        std::fill_n(gradOutputRows + row * valueWidth, valueWidth, 0.0F);
    }
    toColumns(gradients, first, valueWidth, gradOutputs);

    operands->read(problem.output, problem.value_width, some, 1 - problem.dropout, square);
    Vector dots[lanes];
    for (int row = 0; row < lanes; ++row) {
      dots[row] = splat(0);
      if (row >= int(some.size()) || !softmaxes[first + row].pass)
        continue;
      for (int index = row * valueWidth; index < (row + 1) * valueWidth; index += lanes)
        dots[row] = hn::MulAdd(load(gradients + index), load(square + index), dots[row]);
    }
    store(splat(0), gradLses + first);
    for (size_t row = 0; row < some.size() && problem.grad_lse.data; ++row)
      gradLses[first + row] = operands->at(problem.grad_lse, some[row]);
    store(hn::Sub(sumEach(dots), load(gradLses + first)), deltas + first);
  }

  /// Turns S into P, and dP into dS.
  template <int Vectors>
  HWY_NOINLINE void differentiate() {
    const float *stripDeltas = deltas + strip.first;
    const bool drops = operands->problem.dropout > 0;
    for (int at = 0, end = strip.keyCount * stripRows; at < end; at += stripRows) {
      unrolled<Vectors>([&](int v) {
        const int row = v * lanes;
        const Vector weight = probabilities(scores + at, row);
        Vector excess = hn::Sub(load(gradScores + at + row), load(stripDeltas + row));
        // For a key with all the weight dP is dO . O, but dropout's factor has had O rounded.
        if (drops)
          excess = hn::IfThenElse(hn::And(hn::Eq(weight, splat(1)), hn::IsFinite(excess)),
                                  load(gradLses + strip.first + row), excess);
        store(weight, scores + at + row);
        store(weighted(weight, excess), gradScores + at + row);
      });
    }
  }

  void passThroughFunction() {
    const flashrt_functions &functions = *operands->problem.functions;
    changeRows(gradScores, [&](int index, float *gradients) {
      const Row row = rows[strip.first + index];
      functions.score_gradient(functions.context, operands->b, row.head, row.query,
                               strip.keys.begin, strip.keyCount, functionArguments[index],
                               gradients);
    });
  }

  HWY_NOINLINE void addToGradBias() {
    const flashrt_view &view = operands->problem.grad_bias;
    const int64_t stride = view.strides[3];
    for (int first = 0; first < strip.rowCount; first += lanes) {
      for (int key = 0; key < strip.keyCount; key += lanes)
        transpose(gradScores + key * stripRows + first, stripRows, square + key, blockKeys);
      const float *terms = square;
      for (const Row row : vectorOfRows(strip.first + first)) {
        auto *sums = reinterpret_cast<float *>(
            addressOf(view, operands->b, row.head, row.query, strip.keys.begin));
        const int whole = stride == 1 ? strip.keyCount / lanes * lanes : 0;
        addRow(terms, 1, whole, sums);
        for (int key = whole; key < strip.keyCount; ++key)
          sums[key * stride] += terms[key];
        terms += blockKeys;
      }
    }
  }

  /// sums[key] += the sum over the strip of weights[key][row] * matrix[row]. Here lanes run along
  /// the width, so neither operand is transposed.
  HWY_NOINLINE void addTransposed(float *weights, const float *matrix, int width, float *sums) {
    // The last register tile may overhang the strip's keys, and must add nothing there.
    std::fill_n(weights + strip.keyCount * stripRows, tileColumns * stripRows, 0.0F);
    matrix += strip.first * width;
    sums += (strip.keys.begin - block.begin) * width;
    const int keyCount = strip.keyCount, rowCount = strip.rowCount;
    for (int key = 0; key < keyCount; key += tileColumns) {
      for (int d = 0; d < width; d += stripVectors * lanes) {
        withConstant<stripVectors>((width - d) / lanes, [&](auto vectors) {
          float *totals = sums + key * width + d;
          RegisterTile<vectors> tile;
#pragma GCC unroll 2
          for (int row = 0; row < rowCount; ++row)
            tile.addOuterProduct(matrix + row * width + d, weights + key * stripRows + row,
                                 stripRows);
          tile.forEach([&](Vector sum, int offset, int element) {
            float *total = totals + offset * width + element;
            store(hn::Add(load(total), sum), total);
          });
        });
      }
    }
  }

  Range block;
  bool blockIsSeen, hasPartialMeans;
  const Sight<stripRows> *filled = nullptr; // Set if the strip's hidden scores are constants.

  alignas(64) float ones[stripRows];
  alignas(64) float deltas[maxGradientRows], gradLses[maxGradientRows];
  alignas(64) StripMatrix gradScores;
  alignas(64) StripMatrix capSlopes;
  alignas(64) float functionArguments[stripRows][blockKeys];
  alignas(64) float gradKeys[paddedKeys * maxWidth]; // [key][d], of the block.
  alignas(64) float gradValues[paddedKeys * maxWidth];
  alignas(64) float queryRows[maxGradientElements]; // [row][d]
  alignas(64) float gradOutputRows[maxGradientElements];
  alignas(64) float gradOutputs[maxGradientElements]; // [strip][d][row]
  alignas(64) float gradQueries[maxGradientElements];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_GRADIENT_TILE_INL_H
