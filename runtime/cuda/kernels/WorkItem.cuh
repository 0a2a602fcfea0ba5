// From a block's number to its rows, and from those to their places in global memory.
#ifndef FLASHRT_CUDA_KERNELS_WORKITEM_CUH
#define FLASHRT_CUDA_KERNELS_WORKITEM_CUH

#include "Arguments.h"
#include "Instructions.cuh"

namespace flashrt::cuda {

/// The keys from `begin` up to `end`. The host has checked that lengths fit 30 bits.
struct KeySpan {
  int begin;
  int end;

  FLASHRT_DEVICE bool empty() const { return end <= begin; }
  FLASHRT_DEVICE KeySpan asUniform() const { return {uniform(begin), uniform(end)}; }
  FLASHRT_DEVICE KeySpan within(KeySpan other) const {
    return {max(begin, other.begin), min(end, other.end)};
  }

  FLASHRT_DEVICE bool holds(KeySpan other) const {
    return begin <= other.begin && other.end <= end;
  }

  /// Part `index` of `parts`, which meet at multiples of `step`. A short span has fewer parts, and
  /// the others are empty.
  FLASHRT_DEVICE KeySpan part(int index, int parts, int step) const {
    if (parts == 1 || empty())
      return *this;
    const unsigned used = max(min(parts, (end - begin) / kMinSplitKeys), 1);
    const unsigned first = unsigned(begin) / step, steps = unsigned(end - 1) / step + 1 - first;
    const auto start = [&](unsigned part) {
      part = min(part, used);
      return int(first + steps / used * part + min(part, steps % used)) * step;
    };
    return within({start(index), start(index + 1)});
  }
};

/// sequenceOf(), with a band whose ends fit 32 bits even beside a query. Queries and keys are
/// numbered in 30 bits, so cutting it there hides no key and shows none.
FLASHRT_DEVICE Sequence narrowSequenceOf(const Problem &problem, int b) {
  Sequence sequence = sequenceOf(problem, b);
  const auto narrow = [](int64_t end) { return clampIndex(end, -(1 << 30), 1 << 30); };
  sequence.band = {narrow(sequence.band.low), narrow(sequence.band.high)};
  return sequence;
}

/// A row of the output, within its sequence.
struct Row {
  int query;
  int head;
};

/// The last sequence for which `holds(b)`, or the first. It must hold for all before that one.
template <class Predicate>
FLASHRT_DEVICE int lastSequence(const Arguments &args, Predicate holds) {
  int low = 0;
#pragma unroll 1
  for (int high = args.problem.batch - 1; low < high;) {
    const int middle = high - (high - low) / 2;
    if (holds(middle))
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

FLASHRT_DEVICE unsigned stacksPerSequence(const Arguments &args) {
  return args.schedule.stackedHeads.quotient(args.problem.query_heads);
}

/// Which tile of which stack a work item is. See Schedule.
struct TileIndex {
  int b;
  int firstHead;
  int tile; ///< It may lie outside the sequence, at either end.

  static FLASHRT_DEVICE TileIndex ofItem(const Arguments &args, unsigned item) {
    const Schedule &schedule = args.schedule;
    const unsigned sectionItems = schedule.stacksPerSection * schedule.tilesPerStack;
    const unsigned firstStack = item / sectionItems * schedule.stacksPerSection;
    const unsigned stacks = min(schedule.stacksPerSection, int(schedule.stacks - firstStack));
    const unsigned stack = firstStack + item % sectionItems % stacks;
    const int tile = schedule.tilesPerStack - 1 - item % sectionItems / stacks;
    const int firstHead = stack % stacksPerSequence(args) * schedule.stackedHeads.value;
    if (!schedule.ragged)
      return {int(stack / stacksPerSequence(args)), firstHead, tile};
    const int b = lastSequence(args, [&](int at) { return firstTileOf(args, at) <= tile; });
    return {b, firstHead, tile - firstTileOf(args, b)};
  }

private:
  static FLASHRT_DEVICE int firstTileOf(const Arguments &args, int b) {
    const Problem &problem = args.problem;
    const int start = clampIndex(loadIndex(problem.query_starts, b), 0, problem.query_tokens);
    return b + unsigned(start * args.schedule.stackedHeads.value) / args.schedule.tileRows;
  }
};

/// Where a tile of rows lies, and which keys the current pass takes it over.
struct WorkPlace {
  Sequence sequence; ///< From narrowSequenceOf().
  int b;
  int firstHead;
  int firstRow; ///< Within the stack.
  int rows;     ///< How many of the tile's rows exist.

  KeySpan keys;      ///< No other key is read.
  bool overAllKeys;  ///< Whether hidden keys may have weights, so that no tile is skipped.
  bool readsPadding; ///< If not, keys and values that `key_valid` hides count as zeros.
  int slot;          ///< For its partial results, if `keys` are a part.

  static FLASHRT_DEVICE WorkPlace of(const Arguments &args, TileIndex index) {
    const Schedule &schedule = args.schedule;
    const Sequence sequence = narrowSequenceOf(args.problem, index.b);
    const int64_t firstRow = int64_t{index.tile} * schedule.tileRows;
    const int64_t rows = sequence.queries.count * schedule.stackedHeads.value - firstRow;
    return {sequence, index.b, index.firstHead, int(firstRow),
            index.tile < 0 ? 0 : int(clampIndex(rows, 0, schedule.tileRows))};
  }

  FLASHRT_DEVICE KeySpan allKeys() const { return {0, int(sequence.keys.count)}; }

  /// The whole warp must call this, before it sets `keys`. Counts and indices fit 32 bits.
  FLASHRT_DEVICE WorkPlace asUniform() const {
    const auto ofTokens = [](const Tokens &tokens) {
      return Tokens{uniform(int(tokens.batch)), uniform(int(tokens.first)),
                    uniform(int(tokens.count))};
    };
    return {{ofTokens(sequence.queries),
             ofTokens(sequence.keys),
             uniform(sequence.offset),
             {uniform(int(sequence.band.low)), uniform(int(sequence.band.high))}},
            uniform(b),
            uniform(firstHead),
            uniform(firstRow),
            uniform(rows)};
  }
};

/// A tile of rows, and the index arithmetic on them.
struct WorkItem : WorkPlace {
  const Arguments &args;

  FLASHRT_DEVICE WorkItem(const Arguments &args, const WorkPlace &place)
      : WorkPlace(place), args(args) {}

  /// The whole warp must call this.
  FLASHRT_DEVICE WorkItem(const Arguments &args, unsigned item)
      : WorkItem(args, of(args, TileIndex::ofItem(args, item)).asUniform()) {}

  FLASHRT_DEVICE int kvHead() const { return args.headsPerKvHead.quotient(firstHead); }

  /// Rows past the last stand for the last, so that reading their operands needs no guard.
  FLASHRT_DEVICE Row row(int index) const {
    const Divisor &heads = args.schedule.stackedHeads;
    const int inStack = firstRow + min(index, rows - 1);
    const int query = heads.quotient(inStack);
    return {query, firstHead + inStack - query * heads.value};
  }

  /// Whether `key_valid` hides one of the sequence's keys.
  FLASHRT_DEVICE bool isPadding(int key) const {
    const flashrt_view &valid = args.problem.key_valid;
    return valid.data && key < allKeys().end && !loadFlag(valid, b, key);
  }

  /// If not, the key's rows of K and V count as zeros, and may hold anything.
  FLASHRT_DEVICE bool reads(int key) const {
    return key >= keys.begin && key < keys.end && (readsPadding || !isPadding(key));
  }

  /// keysSeenByAny() in 32 bits, for the queries from `first` to `last`, both included. With the
  /// two swapped it is keysSeenByAll().
  FLASHRT_DEVICE KeySpan keysSeenBy(int first, int last) const {
    const auto cut = [&](int key) { return min(max(key, 0), allKeys().end); };
    return {cut(first + int(sequence.band.low)), cut(last + 1 + int(sequence.band.high))};
  }

  /// The keys that the causal mask and the window let some row see.
  FLASHRT_DEVICE KeySpan keysInSight() const {
    return keysSeenBy(row(0).query, row(rows - 1).query);
  }

  /// Where a row begins in the query, the output or the lse.
  FLASHRT_DEVICE char *address(const flashrt_view &view, Row row, int elementBytes) const {
    const Tokens &tokens = sequence.queries;
    return static_cast<char *>(view.data) +
           elementBytes * offsetOf(view, tokens.batch, row.head, tokens.first + row.query);
  }

  /// A row's number among all the problem's rows, which is its place in the workspace.
  FLASHRT_DEVICE int64_t serial(Row row) const {
    const Tokens &tokens = sequence.queries;
    const int64_t token = tokens.batch * args.problem.query_length + tokens.first + row.query;
    return token * args.problem.query_heads + row.head;
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_WORKITEM_CUH
