// The one loop over blocks of keys and strips of rows, which every kind of tile goes through.
#if defined(FLASHRT_CPU_MAIN_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_MAIN_LOOP_INL_H
#undef FLASHRT_CPU_MAIN_LOOP_INL_H
#else
#define FLASHRT_CPU_MAIN_LOOP_INL_H
#endif

#include "cpu/Scores-inl.h"
#include "cpu/Visibility-inl.h"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

HWY_INLINE Range firstBlock(Range keys) {
  return {keys.begin, std::min(keys.begin + blockKeys, keys.end)};
}

/// Takes the strips in `strips` over the first block of `keys`. Each visits only the keys from the
/// first that it sees to the last.
template <typename Tile>
HWY_NOINLINE void attendBlock(Tile &tile, const SequenceOperands &operands, Rows rows, Range strips,
                              Range keys, Hiding hiding) {
  const Problem &problem = operands.problem;
  const Range block = firstBlock(keys);
  Sight<Tile::stripRows> sight;
  BlockMask mask(operands, block, !hiding.excludes());
  bool loaded = false;
  for (int first = int(strips.begin), count = 0; first < strips.end; first += count) {
    count = tile.stripSize(first);
    mask.look(rows.subspan(first, count), sight);
    if (sight.keys.empty())
      continue;
    if (!std::exchange(loaded, true))
      tile.loadBlock(mask.keys(), firstBlock({block.end, keys.end}));
    tile.score(first, sight.keys);
    if (problem.cap != 0)
      tile.cap(problem.cap);
    if (hasTerms(problem))
      tile.addTerms();
    if (sight.partlyHidden != 0)
      tile.hide(sight, hiding);
    tile.accumulate();
  }
}

template <typename Tile>
void attend(Tile &tile, const SequenceOperands &operands, Rows rows, Range keys, Hiding hiding) {
  tile.begin(operands, rows);
  for (; !keys.empty(); keys.begin += blockKeys)
    attendBlock(tile, operands, rows, {0, std::ssize(rows)}, keys, hiding);
}

HWY_INLINE bool isStarved(const Problem &problem, RowStats stats) {
  return problem.scoresHiddenKeys() && stats.peak <= FLASHRT_STARVED_SCORE;
}

/// The finite scores that a starved row gives to hidden keys.
HWY_INLINE Hiding starvedHiding(const Problem &problem) {
  return {problem.hidden_score, problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY};
}

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_MAIN_LOOP_INL_H
