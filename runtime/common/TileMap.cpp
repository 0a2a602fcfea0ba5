// A box that is neither hidden nor full is cut in two, down to single tiles. So the work follows
// the edges of the mask, and not its area, wherever bounds on a box decide.
#include "common/TileMap.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

namespace flashrt {
namespace {

/// Each mask's queries are cut into so many parts, for threads to share.
constexpr int64_t mostParts = 4;

/// A strip keeps the function's bits for so many of its tiles, which holds the map to 512 bytes for
/// each query. In any others, each head runs the function again.
constexpr size_t mostKeptTiles = 32;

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

/// Gathers the lowest bits of a tile's row of bytes. The product moves eight of them to its top.
KeyBits packBits(const uint8_t (&flags)[TileMap::tileKeys]) {
  uint8_t packed[sizeof(KeyBits)];
  for (size_t index = 0; index < sizeof packed; ++index) {
    uint64_t eight = 0;
    std::memcpy(&eight, flags + 8 * index, sizeof eight);
    packed[index] = (eight & 0x0101010101010101) * 0x0102040810204080 >> 56;
  }
  return std::bit_cast<KeyBits>(packed);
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

TileMap::Masks::Masks(const Problem &problem) {
  const flashrt_functions *functions = problem.hasMaskFunction() ? problem.functions : nullptr;
  const auto varies = [](const flashrt_view &view) { return view.data && view.strides[0] != 0; };
  const bool bySequence = problem.hasTables() || varies(problem.offsets) ||
                          varies(problem.query_segments) || varies(problem.key_segments) ||
                          (sharesBooleanMask(problem) && varies(problem.mask)) ||
                          (functions && functions->visible_ignores_sequence == 0);
  sequences = bySequence ? problem.batch : std::min<int64_t>(problem.batch, 1);
  heads = functions && functions->visible_ignores_head == 0 ? problem.query_heads : 1;
}

TileMap::TileMap(const Problem &problem)
    : masks(problem), hasBooleanMask(sharesBooleanMask(problem)),
      stripsPerMask(ceilDiv(problem.query_length, tileQueries)),
      tilesPerStrip(ceilDiv(problem.key_length, tileKeys)),
      partsPerMask(std::min(stripsPerMask, mostParts)),
      strips(masks.sequences * masks.heads * stripsPerMask) {}

size_t TileMap::stripOf(int64_t b, int64_t h, int64_t query) const {
  return ((masks.sequences > 1 ? b : 0) * masks.heads + (masks.heads > 1 ? h : 0)) * stripsPerMask +
         query / tileQueries;
}

size_t TileMap::bytes() const {
  size_t total = strips.size() * sizeof(Strip);
  for (const Strip &strip : strips)
    total +=
        strip.runs.capacity() * sizeof(Run) + strip.partialTiles.capacity() * sizeof(PartialTile);
  return total;
}

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

/// Works on the mask of one sequence and head.
class TileMap::Builder {
public:
  struct Box {
    Range queries, keys;
  };

  Builder(TileMap &map, const Problem &problem, int64_t b, int64_t h)
      : map(map), problem(problem), b(b), h(h), sequence(sequenceOf(problem, b)) {}

  void build(Range queries) {
    queries = intersect(queries, {0, sequence.queries.count});
    if (!queries.empty())
      divide({queries, {0, sequence.keys.count}});
  }

private:
  Strip &stripAt(int64_t query) const { return map.strips[map.stripOf(b, h, query)]; }

  void divide(const Box &box);
  flashrt_coverage classify(const Box &box, bool isTile);
  flashrt_coverage classifySegments(const Box &box) const;
  flashrt_coverage classifyFunction(const Box &box, bool isTile);
  flashrt_coverage classifyBooleanMask(const Box &tile) const;

  TileMap &map;
  const Problem &problem;
  const int64_t b, h;
  const Sequence sequence;
};

void TileMap::buildPart(const Problem &problem, int64_t part) {
  const int64_t mask = part / partsPerMask;
  const int64_t length = ceilDiv(stripsPerMask, partsPerMask) * tileQueries;
  const int64_t first = part % partsPerMask * length;
  Builder(*this, problem, mask / masks.heads, mask % masks.heads).build({first, first + length});
}

void TileMap::Builder::divide(const Box &box) {
  if (intersect(box.keys, keysSeenByAny(sequence, box.queries)).empty())
    return;
  const bool isStrip = box.queries.size() <= tileQueries;
  const bool isTile = isStrip && box.keys.size() <= tileKeys;
  const flashrt_coverage found = classify(box, isTile);
  if (found == FLASHRT_HIDDEN)
    return;
  if (found == FLASHRT_FULL || isTile) {
    for (int64_t query = box.queries.begin; query < box.queries.end; query += tileQueries) {
      std::vector<Run> &runs = stripAt(query).runs;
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
  divide(first);
  divide(second);
}

/// The masks must all pass, so the least of their coverages holds.
flashrt_coverage TileMap::Builder::classify(const Box &box, bool isTile) {
  flashrt_coverage found = problem.key_segments.data ? classifySegments(box) : FLASHRT_FULL;
  if (found != FLASHRT_HIDDEN && problem.hasMaskFunction())
    found = std::min(found, classifyFunction(box, isTile));
  if (found != FLASHRT_HIDDEN && map.hasBooleanMask)
    found = std::min<flashrt_coverage>(found, isTile ? classifyBooleanMask(box) : FLASHRT_PARTIAL);
  return found;
}

flashrt_coverage TileMap::Builder::classifySegments(const Box &box) const {
  const auto queries = boundsOf(problem.query_segments, b, box.queries);
  const auto keys = boundsOf(problem.key_segments, b, box.keys);
  if (queries.second < keys.first || keys.second < queries.first)
    return FLASHRT_HIDDEN;
  return queries == keys && keys.first == keys.second ? FLASHRT_FULL : FLASHRT_PARTIAL;
}

flashrt_coverage TileMap::Builder::classifyFunction(const Box &box, bool isTile) {
  const flashrt_functions &functions = *problem.functions;
  const flashrt_coverage bounded =
      functions.classify ? functions.classify(functions.context, b, h, box.queries.begin,
                                              box.queries.end - 1, box.keys.begin, box.keys.end - 1)
                         : FLASHRT_PARTIAL;
  if (bounded == FLASHRT_HIDDEN || bounded == FLASHRT_FULL)
    return bounded;
  if (!isTile)
    return FLASHRT_PARTIAL;

  std::vector<PartialTile> &kept = stripAt(box.queries.begin).partialTiles;
  const bool keeps = kept.size() < mostKeptTiles;
  const KeyBits whole = ~KeyBits{0} >> (tileKeys - box.keys.size());
  PartialTile tile{box.keys.begin, {}};
  uint8_t flags[tileKeys] = {};
  bool any = false, all = true;
  for (int64_t row = 0; row < box.queries.size() && (keeps || !any || all); ++row) {
    functions.visible(functions.context, b, h, box.queries.begin + row, box.keys.begin,
                      box.keys.size(), flags);
    tile.bits[row] = packBits(flags);
    any |= tile.bits[row] != 0;
    all &= tile.bits[row] == whole;
  }
  if (!any || all)
    return all ? FLASHRT_FULL : FLASHRT_HIDDEN;
  if (keeps)
    kept.push_back(tile);
  return FLASHRT_PARTIAL;
}

flashrt_coverage TileMap::Builder::classifyBooleanMask(const Box &tile) const {
  const flashrt_view &mask = problem.mask;
  const int64_t count = tile.keys.size(), stride = mask.strides[3];
  uint8_t any = 0, all = 1; // Their lowest bits count.
  for (int64_t query = tile.queries.begin; query < tile.queries.end && (any & 1) <= all; ++query) {
    const uint8_t *flags =
        static_cast<const uint8_t *>(mask.data) + offsetOf(mask, b, 0, query, tile.keys.begin);
    uint8_t gathered[tileKeys];
    for (int64_t key = 0; stride != 1 && key < count; ++key)
      gathered[key] = flags[key * stride];
    for (uint8_t flag : std::span(stride == 1 ? flags : gathered, count)) {
      any |= flag;
      all &= flag;
    }
  }
  if (all != 0)
    return FLASHRT_FULL;
  return (any & 1) != 0 ? FLASHRT_PARTIAL : FLASHRT_HIDDEN;
}

//===----------------------------------------------------------------------===//
// Looking up
//===----------------------------------------------------------------------===//

const TileMap::Run *TileMap::Strip::runFrom(int64_t key) const {
  const auto run = std::ranges::partition_point(
      runs, [&](const Run &earlier) { return earlier.keys.end <= key; });
  return run == runs.end() ? nullptr : &*run;
}

template <typename Visit>
void TileMap::forEachStrip(int64_t b, Range heads, Range queries, const Visit &visit) const {
  for (int64_t h = heads.begin; h < heads.end; ++h)
    for (size_t strip = stripOf(b, h, queries.begin), last = stripOf(b, h, queries.end - 1);
         strip <= last; ++strip)
      visit(strips[strip]);
}

flashrt_coverage TileMap::coverage(int64_t b, int64_t h, Range queries, Range keys) const {
  bool any = false, all = true;
  forEachStrip(b, {h, h + 1}, queries, [&](const Strip &strip) {
    const Run *run = strip.runFrom(keys.begin);
    const bool overlaps = run && run->keys.begin < keys.end;
    any |= overlaps;
    all &= overlaps && run->coverage == FLASHRT_FULL && run->keys.begin <= keys.begin &&
           keys.end <= run->keys.end;
  });
  if (all)
    return FLASHRT_FULL;
  return any ? FLASHRT_PARTIAL : FLASHRT_HIDDEN;
}

Range TileMap::span(int64_t b, Range queries) const {
  Range span{farAway, 0};
  forEachStrip(b, {0, masks.heads}, queries, [&](const Strip &strip) {
    if (!strip.runs.empty())
      span = {std::min(span.begin, strip.runs.front().keys.begin),
              std::max(span.end, strip.runs.back().keys.end)};
  });
  return span.empty() ? Range{} : span;
}

int64_t TileMap::nextSeen(int64_t b, Range queries, int64_t key) const {
  int64_t next = farAway;
  forEachStrip(b, {0, masks.heads}, queries, [&](const Strip &strip) {
    if (const Run *run = strip.runFrom(key))
      next = std::min(next, run->keys.begin);
  });
  return std::max(next, key);
}

const TileMap::TileBits *TileMap::functionBits(int64_t b, int64_t h, int64_t query,
                                               int64_t key) const {
  static constexpr TileBits none{}, every = [] {
    TileBits bits{};
    bits.fill(~KeyBits{0});
    return bits;
  }();
  const Strip &strip = strips[stripOf(b, h, query)];
  const Run *run = strip.runFrom(key);
  if (!run || key < run->keys.begin)
    return &none;
  if (run->coverage == FLASHRT_FULL)
    return &every;
  const int64_t first = key / tileKeys * tileKeys;
  const auto tile = std::ranges::lower_bound(strip.partialTiles, first, {}, &PartialTile::firstKey);
  return tile != strip.partialTiles.end() && tile->firstKey == first ? &tile->bits : nullptr;
}

} // namespace flashrt
