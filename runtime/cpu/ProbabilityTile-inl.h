// Writes the probabilities out, after the forward pass. It is for debugging, and not tuned.
#if defined(FLASHRT_CPU_PROBABILITY_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_PROBABILITY_TILE_INL_H
#undef FLASHRT_CPU_PROBABILITY_TILE_INL_H
#else
#define FLASHRT_CPU_PROBABILITY_TILE_INL_H
#endif

#include "cpu/ReplayTile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class ProbabilityTile : public ReplayTile {
public:
  void write(const SequenceOperands &newOperands, Rows newRows, Range keys, TallTile &forward) {
    begin(newOperands, newRows);
    recover(forward, keys);
    for (int row = 0; row < int(rows.size()); ++row)
      for (int64_t key = 0; key < allKeys().end; ++key)
        element(row, key) = initial(row, key);
    for (keys = keysToReplay(keys); !keys.empty(); keys.begin += blockKeys)
      replay(*this, keys);
  }

  void accumulate() {
    for (int key = 0; key < strip.keyCount; ++key) {
      float *keyScores = scores + key * stripRows;
      for (int row = 0; row < strip.rowCount; row += lanes)
        store(probabilities(keyScores, row), keyScores + row);
      for (int row = 0; row < strip.rowCount; ++row) {
        float &total = element(strip.first + row, strip.keys.begin + key);
        total += std::copysign(keyScores[row], total);
      }
    }
  }

private:
  float &element(int row, int64_t key) const {
    return *reinterpret_cast<float *>(addressOf(operands->problem.probabilities, operands->b,
                                                rows[row].head, rows[row].query, key));
  }

  /// A row's mean, or else a zero that bears the mark of dropout.
  float initial(int row, int64_t key) const {
    const Problem &problem = operands->problem;
    if (givesMean(row))
      return 1 / float(allKeys().size());
    const bool isKept =
        problem.dropout == 0 ||
        dropout.keeps(operands->b, problem.first_head + rows[row].head, rows[row].query, key);
    return isKept ? 0.0F : -0.0F;
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_PROBABILITY_TILE_INL_H
