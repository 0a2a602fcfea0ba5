// Where a tensor holds the tokens of a padded batch.
#ifndef FLASH_TRANSFORMS_UNPAD_PLACEMENT_H
#define FLASH_TRANSFORMS_UNPAD_PLACEMENT_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace mlir::flash::unpad {

/// B sequences of S positions, and which of those a packed tensor keeps.
struct Batch {
  Value valid;      ///< [B, S], or [1, S] for all sequences alike.
  int64_t size = 0; ///< B, which may be dynamic.

  /// Keep the padding between real tokens, so that their distances do not change.
  bool keepsHoles = false;

  /// Keep so many positions at either end, real or not, because something reads them.
  int64_t keptFirst = 0, keptLast = 0;

  /// Keep all of a sequence that has no real token, because something reads its padding.
  bool keepsEmptySequences = false;

  /// The masks that are known to equal `valid`, itself among them.
  SmallPtrSet<Value, 2> masks;

  bool keepsEnds() const { return keptFirst != 0 || keptLast != 0; }
  bool keepsPadding() const { return keepsHoles || keepsEnds() || keepsEmptySequences; }
};

/// The dimensions of a tensor that count sequences and positions. They may be merged into one, of
/// size B * S, and they always are if B is 1. The tensor's packed form is [T, rest...].
struct Placement {
  Batch *batch = nullptr;
  int batchDim = 0, sequenceDim = 0;
  bool sequenceFirst = false;   ///< Whether the position is the more significant, merged or not.
  SmallVector<int64_t, 3> rest; ///< The sizes of the other dimensions, which may be dynamic.

  explicit operator bool() const { return batch != nullptr; }
  bool operator==(const Placement &) const = default;

  bool isMerged() const { return batchDim == sequenceDim; }
  bool holdsTokens(int64_t dim) const { return dim == batchDim || dim == sequenceDim; }

  /// Where one of the other dimensions lies in the packed form.
  int packedDim(int64_t dim) const {
    return dim + 1 - (batchDim < dim) - (!isMerged() && sequenceDim < dim);
  }

  RankedTensorType packedType(Type element) const {
    SmallVector<int64_t> shape{ShapedType::kDynamic};
    shape.append(rest);
    return RankedTensorType::get(shape, element);
  }
};

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PLACEMENT_H
