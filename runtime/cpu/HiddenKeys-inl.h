// The keys that a row's first pass leaves out: whether they can matter, and which of them a mean is
// taken over. common/EmptyRows.h has the rules.
#if defined(FLASHRT_CPU_HIDDEN_KEYS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_HIDDEN_KEYS_INL_H
#undef FLASHRT_CPU_HIDDEN_KEYS_INL_H
#else
#define FLASHRT_CPU_HIDDEN_KEYS_INL_H
#endif

#include "common/EmptyRows.h"
#include "cpu/Scores-inl.h"
#include "cpu/Visibility-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// The keys of a block that a mask hides from a row, or under `mean` a bias of minus infinity.
HWY_NOINLINE KeyBits hiddenKeys(const SequenceOperands &operands, Row row, Range block) {
  const Problem &problem = operands.problem;
  KeyBits seen = BlockMask(operands, block).seenBy(row);
  if (seen != 0 && problem.bias.data && problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN) {
    HWY_ALIGN float bias[blockKeys];
    readBias(operands, row, block, bias);
    for (int key = 0; key < block.size(); ++key)
      if (bias[key] == -INFINITY)
        seen &= ~(KeyBits{1} << key);
  }
  return lowBits(block.size()) & ~seen;
}

HWY_INLINE int64_t countHiddenKeys(const SequenceOperands &operands, Row row) {
  if (operands.isPadding(row))
    return operands.sequence.keys.count;
  int64_t count = 0;
  for (Range keys = operands.allKeys(); !keys.empty(); keys.begin += blockKeys)
    count += countBits(hiddenKeys(operands, row, firstBlock(keys)));
  return count;
}

/// How many values a row without scores is the mean of.
HWY_INLINE int64_t countAveragedKeys(const SequenceOperands &operands, Row row) {
  return operands.problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN ? countHiddenKeys(operands, row)
                                                                : 0;
}

/// Widens each of the chosen values in a block, and calls `visit(elements)`.
template <typename Visit>
HWY_INLINE void forEachChosenValue(const SequenceOperands &operands, int64_t g, Range block,
                                   KeyBits chosen, const Visit &visit) {
  if (chosen == 0)
    return;
  const char *addresses[blockKeys];
  operands.locate(operands.problem.value, g, block, addresses);
  float room[blockKeys];
  const float *scales = operands.readScales(operands.problem.value_scale, g, block, room);
  forEachBit(chosen, [&](int key) {
    HWY_ALIGN float elements[maxWidth];
    readRows(operands.valueFormat, addresses + key, 1, elements, 0, scales ? scales[key] : 1);
    visit(elements);
  });
}

/// Tells which rows of one sequence are clear.
class Clearance {
public:
  Clearance(const SequenceOperands &operands, KeyNorms &keyNorms)
      : operands(operands), problem(operands.problem), keyNorms(keyNorms) {}

  /// `queryNorm` is that of the scaled query, and is needed only under penalty.
  HWY_INLINE bool isClear(Row row, float peak, float queryNorm) {
    const bool needsBound = problem.biasesHiddenKeys() && peak != -INFINITY;
    return flashrt::isClear(problem, peak, needsBound ? ownBound(row, queryNorm) : 0);
  }

  /// Of a row whose first pass gave `stats`. A NaN would stay one, and a mean needs no scores.
  HWY_INLINE bool needsSecondPass(Row row, RowStats stats, float queryNorm) {
    if (!problem.hasSecondPass() || std::isnan(stats.mass))
      return false;
    return stats.mass == 0 ? problem.scoresHiddenKeys() : !isClear(row, stats.peak, queryNorm);
  }

private:
  HWY_INLINE float ownBound(Row row, float queryNorm) {
    float bound = 0;
    if (problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY)
      bound += productBound(problem, 1, queryNorm, keyNorm(row));
    if (problem.slopes.data)
      bound += alibiBound(operands.sequence, row.query, slopeOf(operands, row));
    return problem.bias.data ? bound + greatestHiddenBias(row) : bound;
  }

  /// Whichever thread first asks about a KV head measures its keys for all.
  float keyNorm(Row row) {
    if (row.head < heads.begin || row.head >= heads.end) {
      const int64_t g = operands.kvHeadOf(row);
      heads = {g * problem.groupSize(), (g + 1) * problem.groupSize()};
      KeyNorm &shared = keyNorms[operands.b * problem.kv_heads + g];
      std::call_once(shared.measured, [&] { shared.value = measureKeys(g); });
      keyNormOfHeads = shared.value;
    }
    return keyNormOfHeads;
  }

  /// The greatest norm among the keys that may be hidden. Leaving out those that every row sees
  /// means that a decoding step still reads each key once: in the main loop, or here.
  HWY_NOINLINE float measureKeys(int64_t g) const {
    Vector greatest = splat(0);
    for (Range keys = operands.allKeys(); !keys.empty(); keys.begin += blockKeys) {
      const Range block = firstBlock(keys);
      const KeyBits hidden = lowBits(block.size()) & ~BlockMask(operands, block).surelySeen(heads);
      if (hidden == 0)
        continue;
      const char *addresses[blockKeys + lanes];
      operands.locate(problem.key, g, block, addresses);
      float scales[blockKeys + lanes];
      const bool isScaled = operands.readScales(problem.key_scale, g, block, scales);
      int count = 0;
      forEachBit(hidden, [&](int key) {
        scales[count] = isScaled ? scales[key] : 1;
        addresses[count++] = addresses[key];
      });
      std::fill_n(addresses + count, lanes, addresses[0]);
      store(splat(0), scales + count);
      for (int key = 0; key < count; key += lanes) {
        const Vector scale = load(scales + key);
        const Vector squares =
            hn::Mul(hn::Mul(squaredNorms(operands.keyFormat, addresses + key), scale), scale);
        greatest = greater(greatest, lesser(squares, splat(INFINITY))); // NaN counts as infinity.
      }
    }
    return std::sqrt(hn::GetLane(hn::MaxOfLanes(f32, greatest)));
  }

  /// Visible keys that lie between hidden ones count too, which only loosens the bound.
  HWY_NOINLINE float greatestHiddenBias(Row row) const {
    Vector greatest = splat(-INFINITY);
    for (Range keys = operands.allKeys(); !keys.empty(); keys.begin += blockKeys) {
      const KeyBits hidden = hiddenKeys(operands, row, firstBlock(keys));
      if (hidden == 0)
        continue;
      const Range span{keys.begin + lowestBit(hidden), keys.begin + highestBit(hidden) + 1};
      HWY_ALIGN float bias[blockKeys + lanes];
      readBias(operands, row, span, bias);
      store(splat(-INFINITY), bias + span.size());
      for (int key = 0; key < span.size(); key += lanes) // NaN counts as infinity.
        greatest = greater(greatest, lesser(load(bias + key), splat(INFINITY)));
    }
    return hn::GetLane(hn::MaxOfLanes(f32, greatest));
  }

  const SequenceOperands &operands;
  const Problem &problem;
  KeyNorms &keyNorms;
  Range heads; // The query heads of the KV head that was last asked about.
  float keyNormOfHeads = 0;
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_HIDDEN_KEYS_INL_H
