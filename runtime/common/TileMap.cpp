// A box that is neither hidden nor full is cut in two, down to single tiles. So the work follows
// the edges of the mask, and not its area, wherever bounds on a box decide.
#include "common/TileMap.h"

#include <algorithm>

namespace flashrt {
namespace {

/// Each mask's queries are cut into so many parts, for threads to share.
constexpr int64_t mostParts = 4;

/// A mask that serves a single head is read only once anyway.
bool sharesBooleanMask(const Problem &problem) {
  return problem.mask.data && problem.mask.strides[1] == 0 && problem.query_heads > 1;
}

/// The least and the greatest id of some tokens.
std::pair<int64_t, int64_t> boundsOf(const flashrt_view &segments, int64_t b, Range tokens) {
  int64_t least = INT64_MAX, greatest = INT64_MIN;
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const int64_t id = loadIndex(segments, b, token);
    least = std::min(least, id);
    greatest = std::max(greatest, id);
  }
  return {least, greatest};
}

/// Looks at a tile row by row. `flagsOf(query)` gives bytes whose lowest bit counts.
template <typename FlagsOf>
flashrt_coverage inspect(Range queries, int64_t count, const FlagsOf &flagsOf) {
  uint8_t any = 0, all = 1;
  for (int64_t query = queries.begin; query < queries.end && (any & 1) <= all; ++query) {
    const uint8_t *flags = flagsOf(query);
    for (int64_t key = 0; key < count; ++key) {
      any |= flags[key];
      all &= flags[key];
    }
  }
  if (all != 0)
    return FLASHRT_FULL;
  return (any & 1) != 0 ? FLASHRT_PARTIAL : FLASHRT_HIDDEN;
}

/// Cuts a range of several steps at the whole step nearest its middle.
int64_t middleOf(Range range, int64_t step) {
  return range.begin + ceilDiv(range.size(), step) / 2 * step;
}

} // namespace

bool TileMap::suits(const Problem &problem) {
  return problem.query_length > tileQueries && problem.key_length > tileKeys &&
         (problem.hasMaskFunction() || problem.key_segments.data || sharesBooleanMask(problem));
}

TileMap::TileMap(const Problem &problem)
    : problem(problem), hasBooleanMask(sharesBooleanMask(problem)) {
  const flashrt_functions *functions = problem.hasMaskFunction() ? problem.functions : nullptr;
  const auto varies = [](const flashrt_view &view) { return view.data && view.strides[0] != 0; };
  const bool bySequence = problem.hasTables() || varies(problem.offsets) ||
                          varies(problem.query_segments) || varies(problem.key_segments) ||
                          (hasBooleanMask && varies(problem.mask)) ||
                          (functions && functions->visible_ignores_sequence == 0);
  sequences = bySequence ? problem.batch : std::min<int64_t>(problem.batch, 1);
  heads = functions && functions->visible_ignores_head == 0 ? problem.query_heads : 1;
  stripsPerMask = ceilDiv(problem.query_length, tileQueries);
  partsPerMask = std::min(stripsPerMask, mostParts);
  strips.resize(sequences * heads * stripsPerMask);
}

size_t TileMap::stripOf(int64_t b, int64_t h, int64_t query) const {
  return ((sequences > 1 ? b : 0) * heads + (heads > 1 ? h : 0)) * stripsPerMask +
         query / tileQueries;
}

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

void TileMap::buildPart(int64_t part) {
  const int64_t mask = part / partsPerMask, b = mask / heads;
  const Sequence sequence = sequenceOf(problem, b);
  const int64_t length = ceilDiv(stripsPerMask, partsPerMask) * tileQueries;
  const int64_t first = part % partsPerMask * length;
  const Range queries = intersect({first, first + length}, {0, sequence.queries.count});
  if (!queries.empty())
    divide(sequence, {b, mask % heads, queries, {0, sequence.keys.count}});
}

void TileMap::divide(const Sequence &sequence, const Box &box) {
  if (intersect(box.keys, keysSeenByAny(sequence, box.queries)).empty())
    return;
  const bool isStrip = box.queries.size() <= tileQueries;
  const bool isTile = isStrip && box.keys.size() <= tileKeys;
  const flashrt_coverage found = classify(box, isTile);
  if (found == FLASHRT_HIDDEN)
    return;
  if (found == FLASHRT_FULL || isTile) {
    for (int64_t query = box.queries.begin; query < box.queries.end; query += tileQueries) {
      std::vector<Run> &runs = strips[stripOf(box.b, box.h, query)];
      if (!runs.empty() && runs.back().keys.end == box.keys.begin && runs.back().coverage == found)
        runs.back().keys.end = box.keys.end;
      else
        runs.push_back({box.keys, found});
    }
    return;
  }
  Box first = box, second = box;
  if (isStrip || box.keys.size() > std::max(box.queries.size(), tileKeys))
    first.keys.end = second.keys.begin = middleOf(box.keys, tileKeys);
  else
    first.queries.end = second.queries.begin = middleOf(box.queries, tileQueries);
  divide(sequence, first);
  divide(sequence, second);
}

/// The masks must all pass, so the least of their coverages holds.
flashrt_coverage TileMap::classify(const Box &box, bool isTile) const {
  flashrt_coverage found = problem.key_segments.data ? classifySegments(box) : FLASHRT_FULL;
  if (found != FLASHRT_HIDDEN && problem.hasMaskFunction())
    found = std::min(found, classifyFunction(box, isTile));
  if (found != FLASHRT_HIDDEN && hasBooleanMask)
    found = std::min<flashrt_coverage>(found, isTile ? classifyBooleanMask(box) : FLASHRT_PARTIAL);
  return found;
}

flashrt_coverage TileMap::classifySegments(const Box &box) const {
  const auto queries = boundsOf(problem.query_segments, box.b, box.queries);
  const auto keys = boundsOf(problem.key_segments, box.b, box.keys);
  if (queries.second < keys.first || keys.second < queries.first)
    return FLASHRT_HIDDEN;
  return queries == keys && keys.first == keys.second ? FLASHRT_FULL : FLASHRT_PARTIAL;
}

flashrt_coverage TileMap::classifyFunction(const Box &box, bool isTile) const {
  const flashrt_functions &functions = *problem.functions;
  const flashrt_coverage bounded =
      functions.classify ? functions.classify(functions.context, box.b, box.h, box.queries.begin,
                                              box.queries.end - 1, box.keys.begin, box.keys.end - 1)
                         : FLASHRT_PARTIAL;
  if (bounded == FLASHRT_HIDDEN || bounded == FLASHRT_FULL)
    return bounded;
  if (!isTile)
    return FLASHRT_PARTIAL;
  uint8_t flags[tileKeys];
  return inspect(box.queries, box.keys.size(), [&](int64_t query) {
    functions.visible(functions.context, box.b, box.h, query, box.keys.begin, box.keys.size(),
                      flags);
    return flags;
  });
}

flashrt_coverage TileMap::classifyBooleanMask(const Box &tile) const {
  const flashrt_view &mask = problem.mask;
  uint8_t gathered[tileKeys];
  return inspect(tile.queries, tile.keys.size(), [&](int64_t query) -> const uint8_t * {
    const uint8_t *flags =
        static_cast<const uint8_t *>(mask.data) + offsetOf(mask, tile.b, 0, query, tile.keys.begin);
    if (mask.strides[3] == 1)
      return flags;
    for (int64_t key = 0; key < tile.keys.size(); ++key)
      gathered[key] = flags[key * mask.strides[3]];
    return gathered;
  });
}

//===----------------------------------------------------------------------===//
// Looking up
//===----------------------------------------------------------------------===//

flashrt_coverage TileMap::coverage(int64_t b, int64_t h, Range queries, Range keys) const {
  bool any = false, all = true;
  for (size_t strip = stripOf(b, h, queries.begin), last = stripOf(b, h, queries.end - 1);
       strip <= last; ++strip) {
    const std::vector<Run> &runs = strips[strip];
    const auto run = std::ranges::partition_point(
        runs, [&](const Run &earlier) { return earlier.keys.end <= keys.begin; });
    const bool overlaps = run != runs.end() && run->keys.begin < keys.end;
    any |= overlaps;
    all &= overlaps && run->coverage == FLASHRT_FULL && run->keys.begin <= keys.begin &&
           keys.end <= run->keys.end;
  }
  if (all)
    return FLASHRT_FULL;
  return any ? FLASHRT_PARTIAL : FLASHRT_HIDDEN;
}

Range TileMap::span(int64_t b, Range queries) const {
  Range span{farAway, 0};
  for (int64_t h = 0; h < heads; ++h)
    for (size_t strip = stripOf(b, h, queries.begin), last = stripOf(b, h, queries.end - 1);
         strip <= last; ++strip)
      if (const std::vector<Run> &runs = strips[strip]; !runs.empty())
        span = {std::min(span.begin, runs.front().keys.begin),
                std::max(span.end, runs.back().keys.end)};
  return span.empty() ? Range{} : span;
}

} // namespace flashrt
