// Builds the packed counterpart of an op, and leaves the op itself as it is.
#ifndef FLASH_TRANSFORMS_UNPAD_PACK_H
#define FLASH_TRANSFORMS_UNPAD_PACK_H

#include "PackedBatch.h"
#include "Plan.h"

#include "flash/Dialect/AttentionShape.h"

namespace mlir::flash::unpad {

/// Returns the packed results.
SmallVector<Value> packTokenwise(Emitter &emit, Operation *op, const PackedTokenwise &how,
                                 PackedBatch &batch);

/// Renumbers each bias, mask and list of segments once, for all the layers that share it.
class AttentionPacker {
public:
  /// Returns the packed results, or else the dense ones if `how` restores them. `queries` and
  /// `keys` are null for a side that stays dense.
  SmallVector<Value> pack(Emitter &emit, AttentionOp op, const PackedAttention &how,
                          PackedBatch *queries, PackedBatch *keys);

private:
  struct Results {
    Value output, lse;
  };

  /// A dimension that counts the tokens of a batch.
  using PackedDim = std::pair<PackedBatch *, int>;

  Results emitPacked(Emitter &emit, AttentionCall call, const PackedAttention &how,
                     PackedBatch *queries, PackedBatch *keys);
  static Results redoRows(Emitter &emit, AttentionOp op, const PackedAttention &how,
                          PackedBatch &keys, Results visible);

  /// Gathers along the axes of queries and of keys, where the view has them and they are packed.
  Value renumber(Emitter &emit, const View &view, PackedBatch *queries, PackedBatch *keys);

  DenseMap<std::tuple<Value, PackedDim, PackedDim>, Value> renumbered;
};

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PACK_H
