// Recomputes the probabilities of rows whose softmax is already known, for the backward pass and
// for debugging.
#if defined(FLASHRT_CPU_REPLAY_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_REPLAY_TILE_INL_H
#undef FLASHRT_CPU_REPLAY_TILE_INL_H
#else
#define FLASHRT_CPU_REPLAY_TILE_INL_H
#endif

#include "cpu/Epilogue-inl.h"
#include "cpu/MainLoop-inl.h"
#include "cpu/TallTile-inl.h"

#include <bitset>
#include <optional>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class ReplayTile : public TallScores {
protected:
  /// A key's probability is factor * exp(score - peak), with the scores of the row's pass.
  struct Softmax {
    std::optional<Pass> pass; // None if no score is above minus infinity.
    float peak, factor;
    bool usesQuery;       // Whether any product has a weight. If not, the query may hold anything.
    int64_t averagedKeys; // Of a row that gives a mean.
  };

  /// Takes each row's softmax from its lse where that is saved and tells enough. The other rows go
  /// through `forward` again, whose scores are this tile's bit for bit.
  void recover(TallTile &forward, Range keys, KeyNorms &keyNorms) {
    const Problem &problem = operands->problem;
    Clearance clearance(*operands, keyNorms);
    RowList lost, unclear;
    for (int row = 0; row < int(rows.size()); ++row) {
      const float lse = problem.backward ? operands->at(problem.lse, rows[row]) : NAN;
      // An lse that is all sink does not tell a row that sees no key from one that sees little.
      // Otherwise it serves as the peak: what is negligible beside it has no probability.
      if (lse == -INFINITY)
        settle(row, Pass::First, {-INFINITY, 0});
      else if (std::abs(lse) <= largestTrustedLse && lse > sinkOf(problem, rows[row]) &&
               clearance.isClear(rows[row], lse, queryNorm(row)))
        softmaxes[row] = {Pass::First, lse, 1, true, 0};
      else
        lost.add(row, rows[row]);
    }
    recompute(forward, lost, keys, Pass::First, [&](int row, RowStats stats) {
      settle(row, Pass::First, stats);
      if (clearance.needsSecondPass(rows[row], stats, queryNorm(row)))
        unclear.add(row, rows[row]);
    });
    unclearStrips.reset();
    recompute(forward, unclear, operands->allKeys(), Pass::Second, [&](int row, RowStats stats) {
      const bool usesQuery =
          softmaxes[row].usesQuery || problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY;
      settle(row, Pass::Second, stats);
      softmaxes[row].usesQuery &= usesQuery;
      unclearStrips.set(row / stripRows);
    });
    select(Pass::First);
  }

  bool hasUnclearRows() const { return unclearStrips.any(); }

  /// The keys that replay() must be given, if the masks allow `keys`.
  Range keysToReplay(Range keys) const { return hasUnclearRows() ? operands->allKeys() : keys; }

  /// Takes all rows over the first block of `keys`. `tile` is this one, as its own class.
  template <typename Tile>
  void replay(Tile &tile, Range keys) {
    attendBlock(tile, *operands, rows, {0, std::ssize(rows)}, keys, Pass::First);
    if (unclearStrips.none())
      return;
    select(Pass::Second);
    const int strips = paddedRows() / stripRows;
    for (int first = 0, end = 0; first < strips; first = end + 1) {
      for (end = first; end < strips && unclearStrips[end];)
        ++end;
      const Range run = intersect({first * stripRows, end * stripRows}, {0, std::ssize(rows)});
      if (!run.empty())
        attendBlock(tile, *operands, rows, run, keys, Pass::Second);
    }
    select(Pass::First);
  }

  /// The probabilities of a vector of the strip's scores.
  HWY_INLINE Vector probabilities(const float *keyScores, int row) const {
    return hn::Mul(weigh(load(keyScores + row), load(peaks + strip.first + row)),
                   load(factors + strip.first + row));
  }

  Softmax softmaxes[maxGradientRows];

private:
  /// Beyond this, the rounding of an f32 lse would cost the probabilities more than 4e-6.
  static constexpr float largestTrustedLse = 128;

  /// Some of the tile's rows, in their order.
  struct RowList {
    void add(int index, Row row) {
      indices[count] = index;
      rows[count++] = row;
    }

    size_t count = 0;
    int indices[maxGradientRows];
    Row rows[maxGradientRows];
  };

  /// Calls `emit(row, stats)` for each row of the list.
  template <typename Emit>
  void recompute(TallTile &forward, const RowList &list, Range keys, Pass pass, const Emit &emit) {
    if (list.count == 0)
      return;
    attend(forward, *operands, {list.rows, list.count}, keys, pass);
    forward.finish([&](int row, RowStats stats, const float *) { emit(list.indices[row], stats); });
  }

  void settle(int row, Pass pass, RowStats stats) {
    const bool hasScores = stats.mass != 0;
    addSink(sinkOf(operands->problem, rows[row]), stats);
    softmaxes[row] = {hasScores ? std::optional(pass) : std::nullopt, stats.peak,
                      stats.mass == 0 ? 0 : 1 / stats.mass, hasScores,
                      hasScores ? 0 : countAveragedKeys(*operands, rows[row])};
  }

  /// Gives the other rows probabilities of zero.
  void select(Pass pass) {
    for (int row = 0; row < paddedRows(); ++row) {
      const bool selected = row < int(rows.size()) && softmaxes[row].pass == pass;
      peaks[row] = selected ? softmaxes[row].peak : INFINITY;
      factors[row] = selected ? softmaxes[row].factor : 0;
    }
  }

  std::bitset<maxGradientRows / stripRows> unclearStrips; // Those with a row of the second pass.
  alignas(64) float peaks[maxGradientRows];
  alignas(64) float factors[maxGradientRows];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_REPLAY_TILE_INL_H
