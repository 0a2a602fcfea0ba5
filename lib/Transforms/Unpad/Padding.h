// Finds the part of attention's masks that is padding, whose rows the user has said to ignore.
#ifndef FLASH_TRANSFORMS_UNPAD_PADDING_H
#define FLASH_TRANSFORMS_UNPAD_PADDING_H

#include "flash/Analysis/ElementAnalysis.h"

namespace mlir::flash::unpad {

/// The padding among the queries, or the keys, of one op.
struct Padding {
  /// [B, S], false at padding, all of which the op's own mask hides. Null if it hides none.
  Value valid;

  /// Whether the op's mask hides nothing else.
  bool isWholeMask = false;
};

struct AttentionPadding {
  Padding queries, keys;
};

/// For each flash.attention in a function's block. Where no tensor holds a `valid`, this adds one.
DenseMap<Operation *, AttentionPadding> findPadding(Block &block, ElementAnalysis &analysis);

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PADDING_H
