// The forward pass for many rows: an online softmax over the scores of TallScores.
#if defined(FLASHRT_CPU_TALL_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_TALL_TILE_INL_H
#undef FLASHRT_CPU_TALL_TILE_INL_H
#else
#define FLASHRT_CPU_TALL_TILE_INL_H
#endif

#include "cpu/TallScores-inl.h"

#include <bitset>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class TallTile : public TallScores {
public:
  void begin(const SequenceOperands &newOperands, Rows newRows) {
    TallScores::begin(newOperands, newRows);
    clearSoftmax();
  }

  void accumulate() {
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) {
      updateSoftmax<vectors>([this](int key, int row, Vector first, Vector second) {
        store(first, scores + key * stripRows + row);
        store(second, scores + (key + 1) * stripRows + row);
      });
    });
    if (operands->problem.dropout > 0) {
      draw();
      drop(scores);
    }
    addWeighted(scores, valueRows, operands->valueFormat, takeDecays(), sums);
  }

  /// Calls `emit(row, stats, sum)` for each row.
  template <typename Emit>
  void finish(const Emit &emit) {
    for (int first = 0; first < int(rows.size()); first += stripRows)
      if (!hasSums[first / stripRows])
        std::fill_n(sums + first * valueWidth, stripRows * valueWidth, 0.0F);
    forEachRowOf(sums, valueWidth, [&](int row, const float *sum) {
      emit(row, RowStats{peaks[row], masses[row]}, sum);
    });
  }

protected:
  void clearSoftmax() {
    std::fill_n(peaks, paddedRows(), -INFINITY);
    std::fill_n(masses, paddedRows(), 0.0F);
    hasSums.reset();
  }

  /// What the latest step scales the strip's earlier sums by; null if it is the first.
  const float *takeDecays() {
    const bool isFirst = !hasSums[strip.first / stripRows];
    hasSums.set(strip.first / stripRows);
    return isFirst ? nullptr : decays;
  }

  /// Turns the scores into weights below each row's new peak. Calls `keep(key, row, first, second)`
  /// with a vector of the weights of each even key and of the next, which are zero past the last.
  template <int Vectors, typename Keep>
  HWY_NOINLINE void updateSoftmax(const Keep keep) {
    constexpr int step = has32Registers ? 4 : 2, count = step * Vectors;
    const int keyCount = strip.keyCount;
    for (int index = 0; index < (-keyCount & (step - 1)) * stripRows; index += lanes)
      store(splat(-INFINITY), scores + keyCount * stripRows + index);
    const auto scoreAt = [&](int key, int index) {
      return load(scores + (key + index / Vectors) * stripRows + index % Vectors * lanes);
    };

    float *oldPeaks = peaks + strip.first, *oldMasses = masses + strip.first;
    Vector peak[count], mass[Vectors];
    unrolled<count>([&](int i) { peak[i] = load(oldPeaks + i % Vectors * lanes); });
    for (int key = 0; key < keyCount; key += step)
      unrolled<count>([&](int i) { peak[i] = greater(scoreAt(key, i), peak[i]); });
    unrolled<count>([&](int i) { peak[i % Vectors] = greater(peak[i], peak[i % Vectors]); });

    unrolled<Vectors>([&](int v) { mass[v] = splat(0); });
    for (int key = 0; key < keyCount; key += step) {
      Vector weights[count];
      unrolled<count>([&](int i) { weights[i] = below(scoreAt(key, i), peak[i % Vectors]); });
      exponentiate(weights);
      unrolled<count / 2>([&](int i) {
        const int even = i / Vectors * 2, v = i % Vectors;
        const Vector first = weights[even * Vectors + v],
                     second = weights[(even + 1) * Vectors + v];
        mass[v] = hn::Add(mass[v], hn::Add(first, second));
        keep(key + even, v * lanes, first, second);
      });
    }
    unrolled<Vectors>([&](int v) {
      const Vector decay = weigh(load(oldPeaks + v * lanes), peak[v]);
      store(decay, decays + v * lanes);
      store(peak[v], oldPeaks + v * lanes);
      store(hn::MulAdd(load(oldMasses + v * lanes), decay, mass[v]), oldMasses + v * lanes);
    });
  }

  alignas(64) float sums[maxTileElements]; // [strip][d][row]

private:
  std::bitset<maxTileRows / stripRows> hasSums; // For each strip.
  alignas(64) float peaks[maxTileRows];
  alignas(64) float masses[maxTileRows];
  alignas(64) float decays[stripRows];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_TALL_TILE_INL_H
