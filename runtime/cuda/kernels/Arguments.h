// What the host passes to every kernel.
#ifndef FLASHRT_CUDA_KERNELS_ARGUMENTS_H
#define FLASHRT_CUDA_KERNELS_ARGUMENTS_H

#include "Splits.h"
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
  /// A tall tiling has no register to say that a warp has no rows. So in an item with up to this
  /// many, every tile counts as cut, and the warps look again.
  int fewRows;

  FLASHRT_HOST_DEVICE int items() const { return tilesPerStack * stacks; }
};

/// One row's softmax statistics over some keys; `mass` is the sum of exp(score - peak). They are
/// kept apart because a peak near the lowest float would swallow the logarithm of the mass.
struct alignas(8) RowStats {
  float peak;
  float mass;
};

/// The results of blocks that each took one part of an item's keys, as they lie in the workspace.
///
/// A launch has `wholeBlocks` blocks that each take a whole item, and then one for each slot:
///
///   who splits   wholeBlocks   slots
///   nobody       the items     0
///   the host     0             `splits` for each item
///   the card     the items     as many as SplitRule can use; blocks that are not needed leave
struct Partials {
  int wholeBlocks;
  int slots;
  int splits; ///< 1 unless the host splits.
  /// [batch + 1], if the card splits: where each sequence's slots begin. They are shared equally
  /// among its stacks, and a sequence that has none is not split.
  int *firstSlots;
  /// [batch], if the card splits keys that are padded: from each sequence's first real key to past
  /// its last.
  struct Stretch {
    int begin;
    int end;
  } *realKeys;
  SplitRule rule;

  int rows;        ///< Of a slot.
  int pitch;       ///< The value width, rounded up to be even.
  float *sums;     ///< [slot, row, pitch]: not yet divided by the mass; unset where that is 0.
  RowStats *stats; ///< [slot, row]

  FLASHRT_HOST_DEVICE int64_t placeOf(int slot, int row) const {
    return int64_t{slot} * rows + row;
  }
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

  /// Where a key lies within its page.
  FLASHRT_HOST_DEVICE int slotOf(int key) const {
    return paged ? key - pageSize.quotient(key) * pageSize.value : key;
  }
};

/// Under a penalty: the greatest norm of a key that may be hidden, in each part of the keys.
struct KeyNorms {
  static constexpr int kMostParts = 32; ///< A lane reads each.
  static constexpr int kWarps = 8;      ///< Of the kernel that writes them.

  float *norms; ///< [b, KV head, part]; null if the workspace has no room.
  int parts;
};

/// The least and the greatest segment id of some tokens.
struct SegmentSpan {
  int64_t least;
  int64_t greatest;
};

/// What padding, segments, the boolean mask and the mask function make of each square of 64 queries
/// and 64 keys. An axis along which nothing varies has one element, so there is one map for each
/// distinct mask.
struct TileMap {
  static constexpr int kSide = 64;
  /// A cell has both if it is partial. It leaves out keys that are beyond its queries' sight.
  static constexpr uint32_t kSomeVisible = 1, kSomeHidden = 2;
  static constexpr int kCellsPerWarp = 4, kWarps = 4; ///< Of the kernel that fills it.

  uint8_t *cells;     ///< [sequence, head, row, column]; null if there is no map.
  SegmentSpan *spans; ///< For each sequence, of its rows and then its columns; or null.
  int sequences;
  int heads;
  int rows;
  int columns; ///< A multiple of kCellsPerWarp.
  bool variesByQuery;
  bool readsFlags; ///< Whether there is padding or a boolean mask, of which no interval tells.

  FLASHRT_HOST_DEVICE int spansPerSequence() const { return rows + columns; }
  FLASHRT_HOST_DEVICE int warpsPerRow() const { return columns / kCellsPerWarp; }
  FLASHRT_HOST_DEVICE int rowOf(unsigned query) const { return variesByQuery ? query / kSide : 0; }
  FLASHRT_HOST_DEVICE int columnOf(unsigned key) const { return key / kSide; }

  /// The host has checked that the count of cells fits 31 bits.
  FLASHRT_HOST_DEVICE uint8_t *rowAt(int b, int head, int row) const {
    const int plane = (sequences > 1 ? b : 0) * heads + (heads > 1 ? head : 0);
    return cells + unsigned((plane * rows + row) * columns);
  }
};

struct Arguments {
  Problem problem;
  Schedule schedule;
  Divisor headsPerKvHead; ///< At least 1, even without query heads.
  Partials partials;
  KeyLayout keyLayout;
  KeyNorms keyNorms;
  TileMap tileMap;
  float capRate;        ///< 2 log2(e) / cap.
  float inverseCap;     ///< Finite and not zero, whatever the cap.
  int biasBytes;        ///< Of one element.
  bool rowsAreAligned;  ///< Whether rows of Q and K can be read 16 bytes at a time.
  bool biasIsWide;      ///< The same of the bias.
  bool maskIsWide;      ///< The same of the boolean mask.
  bool masksByOperands; ///< Whether there is padding, segments, a mask or a mask function.
  bool masksByFunction;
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
  static constexpr uint32_t kFarOrigin = 8;    ///< See kNearOrigin.

  float origin; ///< Zero unless it is far.
  float exponent;
  float delta; ///< dO . O, less the gradient of lse.
  uint32_t flags;
};

constexpr int kSinkWarps = 8;

/// A sum of floats that does not depend on their order, because it is exact: a fixed-point number
/// over all of f32's range. Each digit stands for 24 bits, and has room for 2^39 carries.
struct ExactSum {
  static constexpr int kDigitBits = 24, kDigits = 12;

  unsigned long long digits[kDigits]; ///< Signed. The first counts units of 2^-149.
  float nonFinite;                    ///< The sum of the infinities and NaNs.
};

/// For the kernel that adds the sums to one capture's gradient.
struct RoundingArguments {
  static constexpr int kWarps = 4, kMostAxes = 31;

  Problem problem;
  const ExactSum *sums;
  float *gradient;
  int elements;
  int rank; ///< Counts the axes that have several elements, which are listed innermost first.
  int sizes[kMostAxes];
  int64_t strides[kMostAxes];
};

struct BackwardArguments : Arguments {
  int groupSize;
  RowTerms *terms;       ///< [row]
  float *sinkTerms;      ///< [row]: its part of its sink's gradient.
  ExactSum *captureSums; ///< [element], as flashrt_ptx counts them.
  int captureElements;
  int gradientReads;
};

/// A CUtensorMap.
struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

struct HopperArguments : Arguments {
  /// Counts the items that blocks have taken after their first. Null if there is a block for each.
  int *itemsTaken;
  int keysPerCopy; ///< A tile of paged keys takes several copies, each within one page.
  TensorMap queryMap;
  TensorMap keyMap;
  TensorMap valueMap;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_ARGUMENTS_H
