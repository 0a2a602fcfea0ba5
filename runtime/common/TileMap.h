// Which tiles of the scores a mask hides, and which it leaves whole, found once for all the heads
// and sequences that share the mask. Hidden tiles are never visited, and full ones never masked.
#ifndef FLASHRT_COMMON_TILE_MAP_H
#define FLASHRT_COMMON_TILE_MAP_H

#include "common/Problem.h"

#include <array>
#include <cstddef>
#include <vector>

namespace flashrt {

/// Bit k stands for the k-th key of a range.
using KeyBits = unsigned __int128;

/// Covers the mask function, segments, and a boolean mask that the heads share. Tiles outside the
/// causal mask and the window count as hidden, but those masks may still cut into a full one.
class TileMap {
public:
  static constexpr int64_t tileQueries = 32, tileKeys = 8 * sizeof(KeyBits);
  using TileBits = std::array<KeyBits, tileQueries>;

  /// How many masks a problem has along each axis: 1 if all share one.
  struct Masks {
    explicit Masks(const Problem &problem);

    int64_t sequences, heads;
  };

  /// Whether the problem has such a mask, and enough tiles to gain by a map.
  static bool suits(const Problem &problem);

  explicit TileMap(const Problem &problem);

  /// The map is ready once each of its parts is built, on any thread. That reads the problem's
  /// views and tables, which must lie in host memory.
  int64_t partCount() const { return masks.sequences * masks.heads * partsPerMask; }
  int64_t tileCount() const { return std::ssize(strips) * tilesPerStrip; }
  void buildPart(const Problem &problem, int64_t part);

  std::size_t bytes() const;
  bool coversBooleanMask() const { return hasBooleanMask; }

  /// The ranges are not empty, and lie within the sequence.
  flashrt_coverage coverage(int64_t b, int64_t h, Range queries, Range keys) const;

  /// From the first key to the last that any head of these queries may see, in whole tiles.
  Range span(int64_t b, Range queries) const;

  /// The first key from `key` on that any head of these queries may see, or `farAway`.
  int64_t nextSeen(int64_t b, Range queries, int64_t key) const;

  /// What the mask function gives in the tile around a query and a key, wherever the other masks
  /// pass. Null if that was not kept.
  const TileBits *functionBits(int64_t b, int64_t h, int64_t query, int64_t key) const;

private:
  class Builder;

  /// Keys that are not hidden from a strip of queries.
  struct Run {
    Range keys;
    flashrt_coverage coverage;
  };
  struct PartialTile {
    int64_t firstKey;
    TileBits bits;
  };
  /// Both lists are in the order of the keys.
  struct Strip {
    std::vector<Run> runs;
    std::vector<PartialTile> partialTiles;

    /// The first run that ends after `key`, or null.
    const Run *runFrom(int64_t key) const;
  };

  std::size_t stripOf(int64_t b, int64_t h, int64_t query) const;

  template <typename Visit>
  void forEachStrip(int64_t b, Range heads, Range queries, const Visit &visit) const;

  const Masks masks;
  const bool hasBooleanMask;
  const int64_t stripsPerMask, tilesPerStrip, partsPerMask;
  std::vector<Strip> strips;
};

} // namespace flashrt

#endif // FLASHRT_COMMON_TILE_MAP_H
