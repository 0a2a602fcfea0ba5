// Every kind of mask, reduced to one bit for each row and key of a block.
#if defined(FLASHRT_CPU_VISIBILITY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_VISIBILITY_INL_H
#undef FLASHRT_CPU_VISIBILITY_INL_H
#else
#define FLASHRT_CPU_VISIBILITY_INL_H
#endif

#include "common/TileMap.h"
#include "cpu/Operands-inl.h"

#include <optional>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

static_assert(8 * sizeof(KeyBits) == blockKeys);

HWY_INLINE KeyBits lowBits(int64_t count) {
  return count >= blockKeys ? ~KeyBits{0} : (KeyBits{1} << std::max<int64_t>(count, 0)) - 1;
}

HWY_INLINE int lowestBit(KeyBits set) {
  const auto low = uint64_t(set), high = uint64_t(set >> 64);
  return low != 0 ? __builtin_ctzll(low) : 64 + __builtin_ctzll(high);
}

HWY_INLINE int highestBit(KeyBits set) {
  const auto low = uint64_t(set), high = uint64_t(set >> 64);
  return high != 0 ? 127 - __builtin_clzll(high) : 63 - __builtin_clzll(low);
}

HWY_INLINE int countBits(KeyBits set) {
  return __builtin_popcountll(uint64_t(set)) + __builtin_popcountll(uint64_t(set >> 64));
}

template <typename Visit>
HWY_INLINE void forEachBit(KeyBits set, const Visit &visit) {
  for (; set != 0; set &= set - 1)
    visit(lowestBit(set));
}

/// Gathers `count` elements of a bool view.
HWY_INLINE KeyBits packFlags(const char *flags, int64_t stride, int count) {
  constexpr hn::CappedTag<uint8_t, 16> u8;
  uint8_t bytes[sizeof(KeyBits) + 8] = {}; // Highway asks for eight bytes at each store.
  int key = 0;
  if constexpr (hn::MaxLanes(u8) == 16) {
    for (; stride == 1 && key + 16 <= count; key += 16) {
      const auto vector = hn::LoadU(u8, reinterpret_cast<const uint8_t *>(flags + key));
      hn::StoreMaskBits(u8, hn::TestBit(vector, hn::Set(u8, 1)), bytes + key / 8);
    }
  }
  KeyBits packed;
  __builtin_memcpy(&packed, bytes, sizeof packed);
  for (; key < count; ++key)
    packed |= KeyBits(flags[key * stride] & 1) << key;
  return packed;
}

/// What a strip of rows sees of a block.
template <int MaxRows>
struct Sight {
  Range keys;             // From the first that any row sees to the last.
  KeyBits partlyHidden;   // Those of them that some row does not see.
  KeyBits ofRow[MaxRows]; // Those that each row sees; unset if none is hidden.
};

/// The keys of a block that are read as zeros. They are padding, which may hold anything, and even
/// a weight of zero would not stop a NaN.
struct Blanks {
  KeyBits keys, values;
};

class BlockMask {
public:
  /// With `keepHidden`, no key is left out of a sight, even if no row sees it.
  BlockMask(const SequenceOperands &operands, Range block, bool keepHidden = false)
      : operands(operands), problem(operands.problem), block(block), keepHidden(keepHidden),
        valid(lowBits(block.size())) {
    if (const flashrt_view &view = problem.key_valid; view.data)
      valid = packFlags(addressOf(view, operands.b, block.begin, 0), view.strides[1], block.size());
  }

  /// Includes the keys of every sight.
  Range keys() const { return spanOf(valid); }

  /// Those of keys() that `key_valid` hides, counted from its first.
  KeyBits holes() const { return (bitsOf(keys()) & ~valid) >> (keys().begin - block.begin); }

  template <int MaxRows>
  void look(Rows rows, Sight<MaxRows> &sight) {
    const Range queries{rows.front().query, rows.back().query + 1};
    sight.keys = spanOf(valid & bitsOf(keysSeenByAny(operands.sequence, queries)));
    sight.partlyHidden =
        bitsOf(sight.keys) & ~(valid & bitsOf(keysSeenByAll(operands.sequence, queries)));
    if (sight.keys.empty())
      return;
    const flashrt_coverage coverage = lookUp(rows, queries, sight.keys);
    if (coverage == FLASHRT_HIDDEN && !keepHidden) {
      sight.keys = spanOf(0);
      return;
    }
    const RowMasks masks = rowMasks(coverage);
    if (sight.partlyHidden == 0 && !problem.query_valid.data && !masks.any())
      return;

    KeyBits any = 0, all = ~KeyBits{0};
    for (size_t index = 0; index < rows.size(); ++index) {
      sight.ofRow[index] = seenBy(rows[index], masks);
      any |= sight.ofRow[index];
      all &= sight.ofRow[index];
    }
    sight.keys = spanOf(any);
    const int64_t skipped = sight.keys.begin - block.begin;
    sight.partlyHidden = (bitsOf(sight.keys) & ~all) >> skipped;
    for (size_t index = 0; index < rows.size() && skipped > 0; ++index)
      sight.ofRow[index] >>= skipped;
  }

  KeyBits seenBy(Row row) { return seenBy(row, rowMasks(FLASHRT_PARTIAL)); }

  /// Some keys that every valid query of `heads` sees: all such, if that is cheap to tell.
  KeyBits surelySeen(Range heads) {
    const int64_t queries = operands.sequence.queries.count;
    KeyBits seen = valid & bitsOf(keysSeenByAll(operands.sequence, {0, queries}));
    if (!rowMasks(FLASHRT_PARTIAL).any())
      return seen;
    if (queries > fewRows)
      return 0;
    for (Row row{heads.begin, 0}; row.head < heads.end; ++row.head)
      for (row.query = 0; row.query < queries; ++row.query)
        seen &= seenBy(row);
    return seen;
  }

private:
  /// The masks that must be read for each row.
  struct RowMasks {
    bool segments, booleans, function;

    bool any() const { return segments || booleans || function; }
  };

  RowMasks rowMasks(flashrt_coverage coverage) const {
    if (coverage == FLASHRT_FULL)
      return {false, problem.mask.data && !problem.tiles->coversBooleanMask(), false};
    return {problem.key_segments.data != nullptr, problem.mask.data != nullptr,
            problem.hasMaskFunction()};
  }

  /// What the map of tiles says, if there is one.
  flashrt_coverage lookUp(Rows rows, Range queries, Range keys) const {
    if (!problem.tiles)
      return FLASHRT_PARTIAL;
    const flashrt_coverage first = problem.tiles->coverage(operands.b, rows[0].head, queries, keys);
    if (!problem.hasMaskFunction() || problem.functions->visible_ignores_head != 0)
      return first;
    const bool agree = std::ranges::all_of(rows, [&](Row row) {
      return row.head == rows[0].head ||
             problem.tiles->coverage(operands.b, row.head, queries, keys) == first;
    });
    return agree ? first : FLASHRT_PARTIAL;
  }

  KeyBits seenBy(Row row, RowMasks masks) {
    if (operands.isPadding(row))
      return 0;
    KeyBits seen = valid & bitsOf(keysSeenByAny(operands.sequence, {row.query, row.query + 1}));
    if (masks.segments)
      seen &= keysInSegment(loadIndex(problem.query_segments, operands.b, row.query));
    if (const flashrt_view &view = problem.mask; masks.booleans && seen != 0)
      seen &= packFlags(addressOf(view, operands.b, row.head, row.query, block.begin),
                        view.strides[3], block.size());
    return masks.function && seen != 0 ? seen & keysOfFunction(row) : seen;
  }

  /// From the map, if that has kept them. The block may lie across two of its tiles.
  KeyBits keysOfFunction(Row row) {
    const int64_t head = problem.functions->visible_ignores_head != 0 ? 0 : row.head;
    const std::pair strip(head, row.query / TileMap::tileQueries);
    if (problem.tiles && lastStrip != strip) {
      lastStrip = strip;
      firstTile = problem.tiles->functionBits(operands.b, head, row.query, block.begin);
      lastTile = problem.tiles->functionBits(operands.b, head, row.query, block.end - 1);
    }
    if (firstTile && lastTile) {
      const size_t index = size_t(row.query) % TileMap::tileQueries;
      const size_t skipped = size_t(block.begin) % TileMap::tileKeys;
      const KeyBits bits = (*firstTile)[index];
      return skipped == 0 ? bits : bits >> skipped | (*lastTile)[index] << (blockKeys - skipped);
    }
    [[maybe_unused]] const KeepSubnormals exact;
    alignas(64) uint8_t flags[blockKeys];
    problem.functions->visible(problem.functions->context, operands.b, row.head, row.query,
                               block.begin, block.size(), flags);
    return packFlags(reinterpret_cast<const char *>(flags), 1, block.size());
  }

  KeyBits bitsOf(Range keys) const {
    return lowBits(keys.end - block.begin) & ~lowBits(keys.begin - block.begin);
  }

  Range spanOf(KeyBits set) const {
    if (keepHidden)
      return block;
    if (set == 0)
      return {block.begin, block.begin};
    return {block.begin + lowestBit(set), block.begin + highestBit(set) + 1};
  }

  /// Neighbouring rows mostly share a segment, so the last answer is kept.
  KeyBits keysInSegment(int64_t segment) {
    if (lastSegment != segment) {
      lastSegment = segment;
      inLastSegment = 0;
      for (int64_t key = block.end - 1; key >= block.begin; --key)
        inLastSegment =
            inLastSegment << 1 | (loadIndex(problem.key_segments, operands.b, key) == segment);
    }
    return inLastSegment;
  }

  const SequenceOperands &operands;
  const Problem &problem;
  const Range block;
  const bool keepHidden;
  KeyBits valid;
  std::optional<int64_t> lastSegment;
  KeyBits inLastSegment = 0;
  std::optional<std::pair<int64_t, int64_t>> lastStrip; // A head, and a strip of the map.
  const TileMap::TileBits *firstTile = nullptr, *lastTile = nullptr;
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_VISIBILITY_INL_H
