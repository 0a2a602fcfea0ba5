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

  /// Part `index` of `parts`. All but the last that holds keys are whole multiples of `step`.
  FLASHRT_DEVICE KeySpan part(int index, int parts, int step) const {
    const unsigned steps = unsigned(max(end - begin, 0) + step - 1) / step;
    const int size = max(int((steps + parts - 1) / parts * step), kMinSplitKeys);
    return within({begin + index * size, begin + (index + 1) * size});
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

/// Where a tile of rows lies. See Schedule.
struct WorkPlace {
  Sequence sequence; ///< From narrowSequenceOf().
  int b;
  int firstHead;
  int firstRow; ///< Within the stack.
  int rows;     ///< How many of the tile's rows exist.

  static FLASHRT_DEVICE WorkPlace of(const Arguments &args, unsigned item) {
    const Schedule &schedule = args.schedule;
    const unsigned sectionItems = schedule.stacksPerSection * schedule.tilesPerStack;
    const unsigned firstStack = item / sectionItems * schedule.stacksPerSection;
    const unsigned stacks = min(schedule.stacksPerSection, int(schedule.stacks - firstStack));
    const unsigned stack = firstStack + item % sectionItems % stacks;
    int tile = schedule.tilesPerStack - 1 - item % sectionItems / stacks;

    const unsigned stacksPerSequence = schedule.stackedHeads.quotient(args.problem.query_heads);
    const int firstHead = stack % stacksPerSequence * schedule.stackedHeads.value;
    int b = stack / stacksPerSequence;
    if (schedule.ragged) {
      b = sequenceOfTile(args, tile);
      tile -= firstTileOf(args, b);
    }
    const Sequence sequence = narrowSequenceOf(args.problem, b);
    const int64_t firstRow = int64_t{tile} * schedule.tileRows;
    const int64_t rows = sequence.queries.count * schedule.stackedHeads.value - firstRow;
    return {sequence, b, firstHead, int(firstRow),
            tile < 0 ? 0 : int(clampIndex(rows, 0, schedule.tileRows))};
  }

  /// The whole warp must call this. Counts and indices of tokens fit 32 bits.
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

private:
  static FLASHRT_DEVICE int firstTileOf(const Arguments &args, int b) {
    const Problem &problem = args.problem;
    const int start = clampIndex(loadIndex(problem.query_starts, b), 0, problem.query_tokens);
    return b + unsigned(start * args.schedule.stackedHeads.value) / args.schedule.tileRows;
  }

  static FLASHRT_DEVICE int sequenceOfTile(const Arguments &args, int tile) {
    int low = 0;
    for (int high = args.problem.batch - 1; low < high;) {
      const int middle = high - (high - low) / 2;
      if (firstTileOf(args, middle) <= tile)
        low = middle;
      else
        high = middle - 1;
    }
    return low;
  }
};

/// A tile of rows, and the index arithmetic on them.
struct WorkItem : WorkPlace {
  const Arguments &args;

  FLASHRT_DEVICE WorkItem(const Arguments &args, const WorkPlace &place)
      : WorkPlace(place), args(args) {}

  /// The item of this block, in a launch that has a block for each.
  FLASHRT_DEVICE explicit WorkItem(const Arguments &args)
      : WorkItem(args, of(args, blockIdx.x).asUniform()) {}

  FLASHRT_DEVICE int kvHead() const {
    return firstHead / (unsigned(args.problem.query_heads) / unsigned(args.problem.kv_heads));
  }

  /// Rows past the last stand for the last, so that reading their operands needs no guard.
  FLASHRT_DEVICE Row row(int index) const {
    const Divisor &heads = args.schedule.stackedHeads;
    const int inStack = firstRow + min(index, rows - 1);
    const int query = heads.quotient(inStack);
    return {query, firstHead + inStack - query * heads.value};
  }

  FLASHRT_DEVICE KeySpan allKeys() const { return {0, int(sequence.keys.count)}; }

  /// Whether `key_valid` hides one of the sequence's keys.
  FLASHRT_DEVICE bool isPadding(int key) const {
    const flashrt_view &valid = args.problem.key_valid;
    return valid.data && key < allKeys().end && !loadFlag(valid, b, key);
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
