// A validated problem, and the index arithmetic that every kernel shares. Device code may use all
// of this header, and may take a Problem by value.
#ifndef FLASHRT_COMMON_PROBLEM_H
#define FLASHRT_COMMON_PROBLEM_H

#include "flashrt/dropout.h"
#include "flashrt/flashrt.h"
#include "flashrt/functions.h"

namespace flashrt {

class TileMap;

/// No size or index exceeds this, and a few of it can be added without overflow.
constexpr int64_t farAway = int64_t{1} << 60;

/// The caller's parameters with their defaults resolved: `scale` is a number, a causal problem has
/// a `window_right` of zero, and `empty_rows` is the simplest that means the same. The gradients
/// are absent from a forward problem, and `probabilities` from a backward one.
struct Problem : flashrt_attention_params, flashrt_attention_gradients {
  const flashrt_atom *atoms;
  bool backward;
  const TileMap *tiles;   // Null unless the backend has made one.
  int32_t *functionFault; // On a card: where a function that has gone wrong leaves a 1.

  bool hasScoreFunction() const { return functions && (functions->score || functions->ptx.score); }
  bool hasMaskFunction() const {
    return functions && (functions->visible || functions->ptx.visible);
  }
  bool hasFunctions() const { return hasScoreFunction() || hasMaskFunction(); }

  FLASHRT_HOST_DEVICE int64_t groupSize() const { return query_heads / kv_heads; }
  FLASHRT_HOST_DEVICE bool packedQueries() const { return query_starts.data || atoms; }
  FLASHRT_HOST_DEVICE bool packedKeys() const { return key_starts.data != nullptr; }
  FLASHRT_HOST_DEVICE bool paged() const { return page_table.data || atoms; }
  FLASHRT_HOST_DEVICE bool hasTables() const { return packedQueries() || packedKeys() || paged(); }

  /// Whether keys and values have 8 bits.
  FLASHRT_HOST_DEVICE bool quantized() const { return key.dtype != query.dtype; }
  /// Whether each value is the first columns of its key, as in latent attention.
  bool valuesInKeys() const;

  FLASHRT_HOST_DEVICE bool roundsScores() const { return score_type != FLASHRT_F32; }
  /// Whether ALiBi and the bias count in a hidden key's score.
  FLASHRT_HOST_DEVICE bool biasesHiddenKeys() const {
    return empty_rows == FLASHRT_EMPTY_ROWS_PENALTY ||
           empty_rows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS;
  }
  /// Whether hidden keys have finite scores.
  FLASHRT_HOST_DEVICE bool scoresHiddenKeys() const {
    return empty_rows == FLASHRT_EMPTY_ROWS_FILL || biasesHiddenKeys();
  }
  /// Whether a hidden key can have a weight.
  FLASHRT_HOST_DEVICE bool weighsHiddenKeys() const {
    return scoresHiddenKeys() || empty_rows == FLASHRT_EMPTY_ROWS_MEAN;
  }
  /// Whether any row can need the second pass that common/EmptyRows.h describes.
  FLASHRT_HOST_DEVICE bool hasSecondPass() const { return weighsHiddenKeys() || roundsScores(); }
};

FLASHRT_HOST_DEVICE int64_t clampIndex(int64_t value, int64_t low, int64_t high) {
  if (value < low)
    return low;
  return value > high ? high : value;
}

/// The sum, or the end of i64 that it lies beyond.
FLASHRT_HOST_DEVICE int64_t saturatingAdd(int64_t a, int64_t b) {
  if (b > 0)
    return a > INT64_MAX - b ? INT64_MAX : a + b;
  return a < INT64_MIN - b ? INT64_MIN : a + b;
}

FLASHRT_HOST_DEVICE int64_t ceilDiv(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

/// The enumeration behind a validated flashrt_dtype. Switch on this and give no default, so that a
/// new type does not compile until every such switch has a case for it.
using Dtype = decltype(FLASHRT_F32);

FLASHRT_HOST_DEVICE int64_t elementSize(flashrt_dtype dtype) {
  switch (Dtype(dtype)) {
  case FLASHRT_BOOL:
  case FLASHRT_I8:
  case FLASHRT_F8E4M3FN:
    return 1;
  case FLASHRT_F16:
  case FLASHRT_BF16:
    return 2;
  case FLASHRT_F32:
  case FLASHRT_I32:
    return 4;
  case FLASHRT_I64:
    return 8;
  }
  __builtin_unreachable();
}

/// How many elements past `view.data` an element lies.
FLASHRT_HOST_DEVICE int64_t offsetOf(const flashrt_view &view, int64_t i0, int64_t i1 = 0,
                                     int64_t i2 = 0, int64_t i3 = 0) {
  return i0 * view.strides[0] + i1 * view.strides[1] + i2 * view.strides[2] + i3 * view.strides[3];
}

/// An element of an i32 or i64 view.
FLASHRT_HOST_DEVICE int64_t loadIndex(const flashrt_view &view, int64_t i0, int64_t i1 = 0) {
  const int64_t offset = offsetOf(view, i0, i1);
  return view.dtype == FLASHRT_I32 ? static_cast<const int32_t *>(view.data)[offset]
                                   : static_cast<const int64_t *>(view.data)[offset];
}

/// An element of a bool view.
FLASHRT_HOST_DEVICE bool loadFlag(const flashrt_view &view, int64_t i0, int64_t i1, int64_t i2 = 0,
                                  int64_t i3 = 0) {
  return (static_cast<const uint8_t *>(view.data)[offsetOf(view, i0, i1, i2, i3)] & 1) != 0;
}

/// Reads the seed, so `dropout` must be above zero.
FLASHRT_HOST_DEVICE Dropout dropoutOf(const Problem &problem) {
  return Dropout::make(problem.dropout, loadIndex(problem.dropout_seed, 0),
                       loadIndex(problem.dropout_seed, 1));
}

/// The indices from `begin` up to `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  FLASHRT_HOST_DEVICE bool empty() const { return end <= begin; }
  FLASHRT_HOST_DEVICE int64_t size() const { return empty() ? 0 : end - begin; }
};

FLASHRT_HOST_DEVICE Range intersect(Range a, Range b) {
  return {a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
}

/// Where a sequence's queries, or its keys, lie: token t is element [batch, :, first + t, :].
struct Tokens {
  int64_t batch;
  int64_t first;
  int64_t count;
};

/// The causal mask and the window let query i see the keys from i + low to i + high, both included.
/// Both ends lie within `farAway` of zero. No j - i lies beyond, so cutting them there is exact.
struct Band {
  int64_t low;
  int64_t high;
};

FLASHRT_HOST_DEVICE Band bandAround(const Problem &problem, int64_t offset) {
  const int64_t left = problem.window_left, right = problem.window_right;
  const int64_t low = left == FLASHRT_UNBOUNDED ? INT64_MIN : saturatingAdd(offset, -left);
  const int64_t high = right == FLASHRT_UNBOUNDED ? INT64_MAX : saturatingAdd(offset, right);
  return {clampIndex(low, -farAway, farAway), clampIndex(high, -farAway, farAway)};
}

/// The most keys that the window lets `queries` successive queries see, whatever their offset.
FLASHRT_HOST_DEVICE int64_t mostKeysSeen(const Problem &problem, int64_t queries) {
  if (problem.window_left == FLASHRT_UNBOUNDED || problem.window_right == FLASHRT_UNBOUNDED)
    return problem.key_length;
  const int64_t width = saturatingAdd(problem.window_left, problem.window_right);
  return clampIndex(saturatingAdd(width, queries), 0, problem.key_length);
}

struct Sequence {
  Tokens queries; // In query, output and lse.
  Tokens keys;    // In key and value. Of paged keys only the count has a meaning.
  int64_t offset; // Query i stands at position i + offset. It may be any i64, so add nothing to it.
  Band band;
};

/// How far query i's position lies past key j, for ALiBi. Saturation is lost in the rounding.
FLASHRT_HOST_DEVICE float distanceAhead(const Sequence &sequence, int64_t i, int64_t j) {
  return float(saturatingAdd(sequence.offset, i - j));
}

/// Tokens `begin` up to `end` of a packed axis, cut to the axis and to the bound on lengths.
FLASHRT_HOST_DEVICE Tokens packedTokens(int64_t begin, int64_t end, int64_t total, int64_t bound) {
  const int64_t first = clampIndex(begin, 0, total);
  return {0, first, clampIndex(clampIndex(end, first, total) - first, 0, bound)};
}

/// Looks up sequence `b`. Whatever the tables hold, the result lies within the operands.
FLASHRT_HOST_DEVICE Sequence sequenceOf(const Problem &problem, int64_t b) {
  Sequence sequence{{b, 0, problem.query_length}, {b, 0, problem.key_length}, 0, {}};
  if (problem.atoms) {
    const flashrt_atom &atom = problem.atoms[b];
    sequence.queries = packedTokens(atom.first_query, int64_t{atom.first_query} + atom.query_count,
                                    problem.query_tokens, problem.query_length);
    const int64_t slots = clampIndex(atom.page_count * problem.page_size, 0, problem.key_length);
    sequence.keys.count = atom.pages ? clampIndex(atom.key_count, 0, slots) : 0;
    sequence.offset = atom.position;
    sequence.band = bandAround(problem, sequence.offset);
    return sequence;
  }
  if (problem.query_starts.data)
    sequence.queries =
        packedTokens(loadIndex(problem.query_starts, b), loadIndex(problem.query_starts, b + 1),
                     problem.query_tokens, problem.query_length);
  if (problem.key_starts.data)
    sequence.keys =
        packedTokens(loadIndex(problem.key_starts, b), loadIndex(problem.key_starts, b + 1),
                     problem.key_tokens, problem.key_length);
  if (problem.key_lengths.data)
    sequence.keys.count = clampIndex(loadIndex(problem.key_lengths, b), 0, problem.key_length);

  if (problem.offsets.data)
    sequence.offset = loadIndex(problem.offsets, b);
  else if (problem.alignment == FLASHRT_ALIGN_BOTTOM_RIGHT)
    sequence.offset = sequence.keys.count - sequence.queries.count;
  sequence.band = bandAround(problem, sequence.offset);
  return sequence;
}

/// The id of sequence b's page number `index`, cut to the pages that exist.
FLASHRT_HOST_DEVICE int64_t pageOf(const Problem &problem, int64_t b, int64_t index) {
  const int64_t page =
      problem.atoms ? problem.atoms[b].pages[index] : loadIndex(problem.page_table, b, index);
  return clampIndex(page, 0, problem.page_count - 1);
}

/// The keys that the causal mask and the window let at least one of `queries` see.
FLASHRT_HOST_DEVICE Range keysSeenByAny(const Sequence &sequence, Range queries) {
  const int64_t count = sequence.keys.count;
  return {clampIndex(queries.begin + sequence.band.low, 0, count),
          clampIndex(queries.end + sequence.band.high, 0, count)};
}

/// The keys that they let every one of `queries` see.
FLASHRT_HOST_DEVICE Range keysSeenByAll(const Sequence &sequence, Range queries) {
  return keysSeenByAny(sequence, {queries.end - 1, queries.begin + 1});
}

/// The queries that they let see at least one of `keys`.
FLASHRT_HOST_DEVICE Range queriesSeeingAny(const Sequence &sequence, Range keys) {
  const int64_t count = sequence.queries.count;
  return {clampIndex(keys.begin - sequence.band.high, 0, count),
          clampIndex(keys.end - sequence.band.low, 0, count)};
}

} // namespace flashrt

#endif // FLASHRT_COMMON_PROBLEM_H
