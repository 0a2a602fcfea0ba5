// What the host passes to every kernel.
#ifndef FLASHRT_CUDA_KERNELS_ARGUMENTS_H
#define FLASHRT_CUDA_KERNELS_ARGUMENTS_H

#include "common/Problem.h"

namespace flashrt::cuda {

/// Divides numbers below 2^31 by a multiplication and a shift (Granlund and Montgomery).
struct Divisor {
  int value;
  uint32_t multiplier;
  uint32_t shift;

  static Divisor of(int64_t value) {
    uint32_t shift = 0;
    while (int64_t{1} << shift < value)
      ++shift;
    const int64_t excess = (int64_t{1} << shift) - value;
    return {int(value), uint32_t((excess << 32) / value + 1), shift};
  }

  FLASHRT_HOST_DEVICE int quotient(int n) const {
    return (uint32_t(uint64_t{uint32_t(n)} * multiplier >> 32) + n) >> shift;
  }
};

/// How the output is cut into work items, and in which order they start.
///
/// A stack is the rows of one sequence for `stackedHeads` query heads that share a KV head, with
/// the heads interleaved: row r is query r / stackedHeads. A work item is one tile of a stack's
/// rows. Stacks are taken in sections whose keys and values fit the L2 cache together, and within a
/// section the last tiles go first, since under a causal mask they are the longest.
struct Schedule {
  Divisor stackedHeads;
  int tileRows;
  int tilesPerStack;
  int stacks;
  int stacksPerSection;
  /// Whether a stack spans all the packed sequences. Sequence b then begins at tile
  /// b + query_starts[b] * stackedHeads / tileRows, so that a batch of very unequal lengths has at
  /// most one idle tile for each.
  bool ragged;

  FLASHRT_HOST_DEVICE int items() const { return tilesPerStack * stacks; }
};

/// One row's softmax statistics over some keys; `mass` is the sum of exp(score - peak). They are
/// kept apart because a peak near the lowest float would swallow the logarithm of the mass.
struct alignas(8) RowStats {
  float peak;
  float mass;
};

/// A block takes at least this many keys when a range is split.
constexpr int kMinSplitKeys = 256;

/// The results of blocks that each took one part of the keys, as they lie in the workspace.
struct Partials {
  int splits;      ///< If 1, blocks write the output themselves.
  int pitch;       ///< The value width, rounded up to be even.
  float *sums;     ///< [row, split, pitch]: not yet divided by the mass; unset where that is 0.
  RowStats *stats; ///< [row, split]
};

constexpr int kMergeWarps = 4;

/// The problem's facts about K and V, in the form in which the main loop uses them. Whatever it had
/// to derive, it would hold in a register.
struct KeyLayout {
  struct Strides {
    int64_t row; ///< In bytes, as are the other strides here.
    int64_t page;
  };

  Strides key;
  Strides value;
  bool paged;
  Divisor pageSize;
  uint32_t lastPage;
  int64_t pageIdStride;
};

/// Under a penalty: the greatest norm of a key that may be hidden, in each part of the keys.
struct KeyNorms {
  static constexpr int kMostParts = 32; ///< A lane reads each.
  static constexpr int kWarps = 8;      ///< Of the kernel that writes them.

  float *norms; ///< [b, KV head, part]; null if the workspace has no room.
  int parts;
};

struct Arguments {
  Problem problem;
  Schedule schedule;
  Partials partials;
  KeyLayout keyLayout;
  KeyNorms keyNorms;
  float capRate;       ///< 2 log2(e) / cap.
  float inverseCap;    ///< Finite and not zero, whatever the cap.
  bool rowsAreAligned; ///< Whether rows of Q and K can be read 16 bytes at a time.
  /// Whether an earlier launch has left the output and lse, so that only work items with a row that
  /// is not clear have anything to do.
  bool rechecks;
};

/// What the first backward kernel learns of a row. A key whose score is s, in ScoreRule's unit, has
/// the weight 2^((s - origin) * unit * log2(e) + exponent). One f32 lse could not say as much.
struct alignas(16) RowTerms {
  static constexpr uint32_t kOverAllKeys = 1;  ///< Its hidden keys score as `empty_rows` says.
  static constexpr uint32_t kIgnoresQuery = 2; ///< No key with a weight has a score that reads Q.
  static constexpr uint32_t kWeightless = 4;   ///< No key has a weight.

  float origin;
  float exponent;
  float delta; ///< dO . O, less the gradient of lse.
  uint32_t flags;
};

constexpr int kSinkWarps = 8;

struct BackwardArguments : Arguments {
  int groupSize;
  RowTerms *terms;  ///< [row]
  float *sinkTerms; ///< [row]: its part of its sink's gradient.
};

/// A CUtensorMap.
struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

struct HopperArguments : Arguments {
  /// Counts the items that blocks have taken after their first. Null if there is a block for each.
  int *itemsTaken;
  TensorMap queryMap;
  TensorMap keyMap;
  TensorMap valueMap;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_ARGUMENTS_H
