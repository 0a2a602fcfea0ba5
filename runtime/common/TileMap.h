// Which tiles of the scores a mask hides, and which it leaves whole, found once for all the heads
// and sequences that share the mask. Hidden tiles are never visited, and full ones never masked.
#ifndef FLASHRT_COMMON_TILE_MAP_H
#define FLASHRT_COMMON_TILE_MAP_H

#include "common/Problem.h"

#include <cstddef>
#include <vector>

namespace flashrt {

/// Covers the mask function, segments, and a boolean mask that the heads share. Tiles outside the
/// causal mask and the window count as hidden, but those masks may still cut into a full one.
class TileMap {
public:
  static constexpr int64_t tileQueries = 32, tileKeys = 128;

  /// Whether the problem has such a mask, and enough tiles to gain by a map.
  static bool suits(const Problem &problem);

  /// Reads the problem's views and tables, which must lie in host memory.
  explicit TileMap(const Problem &problem);

  /// The map is ready once each of its parts is built, on any thread.
  int64_t partCount() const { return sequences * heads * partsPerMask; }
  int64_t tileCount() const { return std::ssize(strips) * ceilDiv(problem.key_length, tileKeys); }
  void buildPart(int64_t part);

  bool coversBooleanMask() const { return hasBooleanMask; }

  /// The ranges are not empty, and lie within the sequence.
  flashrt_coverage coverage(int64_t b, int64_t h, Range queries, Range keys) const;

  /// From the first key to the last that any head of these queries may see, in whole tiles.
  Range span(int64_t b, Range queries) const;

private:
  /// Keys that are not hidden from a strip of queries. A strip's runs are in order.
  struct Run {
    Range keys;
    flashrt_coverage coverage;
  };
  struct Box {
    int64_t b, h;
    Range queries, keys;
  };

  std::size_t stripOf(int64_t b, int64_t h, int64_t query) const;
  void divide(const Sequence &sequence, const Box &box);
  flashrt_coverage classify(const Box &box, bool isTile) const;
  flashrt_coverage classifySegments(const Box &box) const;
  flashrt_coverage classifyFunction(const Box &box, bool isTile) const;
  flashrt_coverage classifyBooleanMask(const Box &tile) const;

  const Problem &problem;
  const bool hasBooleanMask;
  int64_t sequences, heads; // 1 if all share the mask.
  int64_t stripsPerMask, partsPerMask;
  std::vector<std::vector<Run>> strips;
};

} // namespace flashrt

#endif // FLASHRT_COMMON_TILE_MAP_H
