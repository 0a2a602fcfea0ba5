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

/// Takes the strips in `strips` over the first block of `keys`. Each visits only the keys from the
/// first that it sees to the last. Returns whether any saw one.
template <typename Tile>
HWY_NOINLINE bool attendBlock(Tile &tile, const SequenceOperands &operands, Rows rows, Range strips,
                              Range keys, Pass pass) {
  const Problem &problem = operands.problem;
  const Hiding hiding = Hiding::in(pass, problem);
  const Range block = firstBlock(keys);
  Sight<Tile::stripRows> sight;
  BlockMask mask(operands, block, !hiding.excludes());
  const Blanks blanks{hiding.addsOwnScore ? 0 : mask.holes(), hiding.excludes() ? mask.holes() : 0};
  bool loaded = false;
  for (int first = int(strips.begin), count = 0; first < strips.end; first += count) {
    count = tile.stripSize(first);
    mask.look(rows.subspan(first, count), sight);
    if (sight.keys.empty())
      continue;
    if (!std::exchange(loaded, true))
      tile.loadBlock(mask.keys(), blanks, firstBlock({block.end, keys.end}));
    tile.score(first, sight.keys);
    if (problem.cap != 0)
      tile.cap(problem.cap);
    if (sight.partlyHidden != 0 && hiding.precedesTerms)
      tile.hide(sight, hiding);
    if (hasTerms(problem))
      tile.addTerms();
    if (problem.hasScoreFunction())
      tile.applyFunction();
    if (sight.partlyHidden != 0 && !hiding.precedesTerms)
      tile.hide(sight, hiding);
    if (pass == Pass::Second && problem.roundsScores())
      tile.round(problem.score_type);
    tile.accumulate();
  }
  return loaded;
}

/// Moves on from a block that no row saw, to the last one before the next that the map leaves open.
HWY_INLINE void skipHiddenBlocks(const SequenceOperands &operands, Rows rows, Range &keys) {
  const TileMap *tiles = operands.problem.tiles;
  if (!tiles)
    return;
  const auto [first, last] = std::ranges::minmax(rows, {}, &Row::query);
  const int64_t next = keys.begin + blockKeys;
  keys.begin += (tiles->nextSeen(operands.b, {first.query, last.query + 1}, next) - next) /
                blockKeys * blockKeys;
}

template <typename Tile>
void attend(Tile &tile, const SequenceOperands &operands, Rows rows, Range keys, Pass pass) {
  tile.begin(operands, rows);
  for (; !keys.empty(); keys.begin += blockKeys)
    if (!attendBlock(tile, operands, rows, {0, std::ssize(rows)}, keys, pass) &&
        pass == Pass::First)
      skipHiddenBlocks(operands, rows, keys);
}

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_MAIN_LOOP_INL_H
