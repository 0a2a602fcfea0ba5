// A validated problem, and the index arithmetic that every kernel shares. Device code may use all
// of this header, and may take a Problem by value.
#ifndef FLASHRT_COMMON_PROBLEM_H
#define FLASHRT_COMMON_PROBLEM_H

#include "flashrt/dropout.h"
#include "flashrt/flashrt.h"

namespace flashrt {

/// Farther than any two positions are apart, yet safe to add to one.
constexpr int64_t farAway = int64_t{1} << 60;

/// The caller's parameters with their defaults resolved: `scale` is a number, an open side of the
/// window is `farAway`, and a causal problem has a `window_right` of zero. The gradients are
/// absent from a forward problem, and `probabilities` from a backward one.
struct Problem : flashrt_attention_params, flashrt_attention_gradients {
  const flashrt_atom *atoms;
  bool backward;

  FLASHRT_HOST_DEVICE int64_t groupSize() const { return query_heads / kv_heads; }
  FLASHRT_HOST_DEVICE bool packedQueries() const { return query_starts.data || atoms; }
  FLASHRT_HOST_DEVICE bool packedKeys() const { return key_starts.data != nullptr; }
  FLASHRT_HOST_DEVICE bool paged() const { return page_table.data || atoms; }
};

FLASHRT_HOST_DEVICE int64_t clampIndex(int64_t value, int64_t low, int64_t high) {
  if (value < low)
    return low;
  return value > high ? high : value;
}

FLASHRT_HOST_DEVICE int64_t ceilDiv(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

FLASHRT_HOST_DEVICE int64_t elementSize(flashrt_dtype dtype) {
  switch (dtype) {
  case FLASHRT_BOOL:
    return 1;
  case FLASHRT_F16:
  case FLASHRT_BF16:
    return 2;
  case FLASHRT_I64:
    return 8;
  default:
    return 4;
  }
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

struct Sequence {
  Tokens queries; // In query, output and lse.
  Tokens keys;    // In key and value. Of paged keys only the count has a meaning.
  int64_t offset; // Query i stands at position i + offset.
};

/// Tokens `begin` up to `end` of a packed axis, cut to the axis and to the bound on lengths.
FLASHRT_HOST_DEVICE Tokens packedTokens(int64_t begin, int64_t end, int64_t total, int64_t bound) {
  const int64_t first = clampIndex(begin, 0, total);
  return {0, first, clampIndex(clampIndex(end, first, total) - first, 0, bound)};
}

/// Looks up sequence `b`. Whatever the tables hold, the result lies within the operands.
FLASHRT_HOST_DEVICE Sequence sequenceOf(const Problem &problem, int64_t b) {
  Sequence sequence{{b, 0, problem.query_length}, {b, 0, problem.key_length}, 0};
  if (problem.atoms) {
    const flashrt_atom &atom = problem.atoms[b];
    sequence.queries = packedTokens(atom.first_query, int64_t{atom.first_query} + atom.query_count,
                                    problem.query_tokens, problem.query_length);
    const int64_t slots = clampIndex(atom.page_count * problem.page_size, 0, problem.key_length);
    sequence.keys.count = clampIndex(atom.key_count, 0, slots);
    sequence.offset = atom.position;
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
    sequence.offset = clampIndex(loadIndex(problem.offsets, b), -farAway / 2, farAway / 2);
  else if (problem.alignment == FLASHRT_ALIGN_BOTTOM_RIGHT)
    sequence.offset = sequence.keys.count - sequence.queries.count;
  return sequence;
}

/// The id of sequence b's page number `index`, cut to the pages that exist.
FLASHRT_HOST_DEVICE int64_t pageOf(const Problem &problem, int64_t b, int64_t index) {
  const int64_t page =
      problem.atoms ? problem.atoms[b].pages[index] : loadIndex(problem.page_table, b, index);
  return clampIndex(page, 0, problem.page_count - 1);
}

/// The keys that the causal mask and the window let at least one of `queries` see.
FLASHRT_HOST_DEVICE Range keysSeenByAny(const Problem &problem, const Sequence &sequence,
                                        Range queries) {
  const int64_t count = sequence.keys.count;
  return {clampIndex(queries.begin + sequence.offset - problem.window_left, 0, count),
          clampIndex(queries.end + sequence.offset + problem.window_right, 0, count)};
}

/// The keys that they let every one of `queries` see.
FLASHRT_HOST_DEVICE Range keysSeenByAll(const Problem &problem, const Sequence &sequence,
                                        Range queries) {
  return keysSeenByAny(problem, sequence, {queries.end - 1, queries.begin + 1});
}

/// The queries that they let see at least one of `keys`.
FLASHRT_HOST_DEVICE Range queriesSeeingAny(const Problem &problem, const Sequence &sequence,
                                           Range keys) {
  const int64_t count = sequence.queries.count;
  return {clampIndex(keys.begin - sequence.offset - problem.window_right, 0, count),
          clampIndex(keys.end - sequence.offset + problem.window_left, 0, count)};
}

} // namespace flashrt

#endif // FLASHRT_COMMON_PROBLEM_H
