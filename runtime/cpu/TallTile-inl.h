// The forward pass for many rows: an online softmax over the scores of TallScores.
#if defined(FLASHRT_CPU_TALL_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_TALL_TILE_INL_H
#undef FLASHRT_CPU_TALL_TILE_INL_H
#else
#define FLASHRT_CPU_TALL_TILE_INL_H
#endif

#include "cpu/TallScores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class TallTile : public TallScores {
public:
  void begin(const SequenceOperands &newOperands, Rows newRows) {
    TallScores::begin(newOperands, newRows);
    std::fill_n(peaks, paddedRows(), -INFINITY);
    std::fill_n(masses, paddedRows(), 0.0F);
    std::fill_n(sums, paddedRows() * valueWidth, 0.0F);
  }

  void accumulate() {
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) { updateSoftmax<vectors>(); });
    if (operands->problem.dropout > 0) {
      draw();
      drop(scores);
    }
    addWeighted(scores, valuePanels, operands->valueFormat, decays, sums);
  }

  /// Calls `emit(row, stats, sum)` for each row.
  template <typename Emit>
  void finish(const Emit &emit) {
    forEachRowOf(sums, valueWidth, [&](int row, const float *sum) {
      emit(row, RowStats{peaks[row], masses[row]}, sum);
    });
  }

private:
  /// Turns the scores into weights below each row's new peak.
  template <int Vectors>
  HWY_NOINLINE void updateSoftmax() {
    float *const end = scores + strip.keyCount * stripRows;
    float *oldPeaks = peaks + strip.first, *oldMasses = masses + strip.first;
    Vector peak[Vectors], mass[Vectors];
    unrolled<Vectors>([&](int v) { peak[v] = load(oldPeaks + v * lanes), mass[v] = splat(0); });
    for (const float *key = scores; key < end; key += stripRows)
      unrolled<Vectors>([&](int v) { peak[v] = greater(load(key + v * lanes), peak[v]); });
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

  alignas(64) float peaks[maxTileRows];
  alignas(64) float masses[maxTileRows];
  alignas(64) float decays[stripRows];     // What the latest step scales earlier sums by.
  alignas(64) float sums[maxTileElements]; // [strip][d][row]
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_TALL_TILE_INL_H
