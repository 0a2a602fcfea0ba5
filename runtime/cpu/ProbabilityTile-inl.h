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
  /// The probabilities must start as zeros.
  void write(const SequenceOperands &newOperands, Rows newRows, Range keys, TallTile &forward,
             KeyNorms &keyNorms) {
    begin(newOperands, newRows);
    recover(forward, keys, keyNorms);
    for (int row = 0; row < int(rows.size()); ++row)
      softmaxes[row].averagedKeys > 0 ? writeMean(row) : writeMarks(row);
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

  void writeMean(int row) const {
    const float weight = 1 / float(softmaxes[row].averagedKeys);
    for (Range keys = operands->allKeys(); !keys.empty(); keys.begin += blockKeys)
      forEachBit(hiddenKeys(*operands, rows[row], firstBlock(keys)),
                 [&](int key) { element(row, keys.begin + key) = weight; });
  }

  /// Gives the zeros that dropout drops their sign.
  void writeMarks(int row) const {
    const Problem &problem = operands->problem;
    for (int64_t key = 0; problem.dropout > 0 && key < operands->allKeys().end; ++key)
      if (!dropout.keeps(operands->b, problem.first_head + rows[row].head, rows[row].query, key))
        element(row, key) = -0.0F;
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_PROBABILITY_TILE_INL_H
