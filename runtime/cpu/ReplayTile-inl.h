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

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class ReplayTile : public TallScores {
protected:
  enum class Kind : uint8_t { Ordinary, Starved, Empty };

  /// A key's probability is factor * exp(score - peak).
  struct Softmax {
    Kind kind;
    float peak, factor;
  };

  /// Takes each row's softmax from its lse where that is saved and tells enough. The other rows go
  /// through `forward` again, whose scores are this tile's bit for bit.
  void recover(TallTile &forward, Range keys) {
    const Problem &problem = operands->problem;
    Range lost, starved;
    for (int row = 0; row < int(rows.size()); ++row) {
      const float lse = problem.backward ? operands->at(problem.lse, rows[row]) : INFINITY;
      softmaxes[row] = {lse == -INFINITY ? Kind::Empty : Kind::Ordinary, lse, 1};
      // Beside a sink, lse does not tell a row that sees no key from one that sees little.
      const bool ambiguous =
          problem.empty_rows != FLASHRT_EMPTY_ROWS_ZERO && lse <= sinkOf(problem, rows[row]);
      isLost[row] = lse != -INFINITY && (std::abs(lse) > largestTrustedLse || ambiguous);
      if (isLost[row])
        include(lost, row);
    }
    recompute(forward, lost, keys, {}, [&](int row, RowStats stats) {
      isLost[row] = isStarved(problem, stats);
      if (isLost[row])
        include(starved, row);
      else
        settle(row, Kind::Ordinary, stats);
    });
    recompute(forward, starved, allKeys(), starvedHiding(problem),
              [&](int row, RowStats stats) { settle(row, Kind::Starved, stats); });
    starvedStrips = {starved.begin / stripRows * stripRows, starved.end};
    select(Kind::Ordinary);
  }

  /// The keys that replay() must be given, if the masks allow `keys`.
  Range keysToReplay(Range keys) const { return starvedStrips.empty() ? keys : allKeys(); }

  /// Takes all rows over the first block of `keys`. `tile` is this one, as its own class.
  template <typename Tile>
  void replay(Tile &tile, Range keys) {
    attendBlock(tile, *operands, rows, {0, std::ssize(rows)}, keys, {});
    if (starvedStrips.empty())
      return;
    select(Kind::Starved);
    attendBlock(tile, *operands, rows, starvedStrips, keys, starvedHiding(operands->problem));
    select(Kind::Ordinary);
  }

  /// The probabilities of a vector of the strip's scores.
  HWY_INLINE Vector probabilities(const float *keyScores, int row) const {
    return hn::Mul(weigh(load(keyScores + row), load(peaks + strip.first + row)),
                   load(factors + strip.first + row));
  }

  bool givesMean(int row) const {
    return softmaxes[row].kind == Kind::Empty &&
           operands->problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
  }

  Range allKeys() const { return {0, operands->sequence.keys.count}; }

  Softmax softmaxes[maxGradientRows];

private:
  /// Beyond this, the rounding of an f32 lse would cost the probabilities more than 4e-6.
  static constexpr float largestTrustedLse = 128;

  static void include(Range &range, int row) {
    range = {range.empty() ? row : range.begin, row + 1};
  }

  /// Calls `emit(row, stats)` for each lost row of `range`.
  template <typename Emit>
  void recompute(TallTile &forward, Range range, Range keys, Hiding hiding, const Emit &emit) {
    if (range.empty())
      return;
    attend(forward, *operands, rows.subspan(range.begin, range.size()), keys, hiding);
    forward.finish([&](int row, RowStats stats, const float *) {
      if (isLost[range.begin + row])
        emit(int(range.begin + row), stats);
    });
  }

  void settle(int row, Kind kind, RowStats stats) {
    if (stats.mass == 0)
      kind = Kind::Empty;
    addSink(sinkOf(operands->problem, rows[row]), stats);
    softmaxes[row] = {kind, stats.peak, stats.mass == 0 ? 0 : 1 / stats.mass};
  }

  /// Gives the rows of every other kind probabilities of zero.
  void select(Kind kind) {
    for (int row = 0; row < paddedRows(); ++row) {
      const bool selected = row < int(rows.size()) && softmaxes[row].kind == kind;
      peaks[row] = selected ? softmaxes[row].peak : INFINITY;
      factors[row] = selected ? softmaxes[row].factor : 0;
    }
  }

  Range starvedStrips;
  bool isLost[maxGradientRows];
  alignas(64) float peaks[maxGradientRows];
  alignas(64) float factors[maxGradientRows];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_REPLAY_TILE_INL_H
