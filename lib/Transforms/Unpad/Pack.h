// Builds the packed counterpart of an op, and leaves the op itself as it is.
#ifndef FLASH_TRANSFORMS_UNPAD_PACK_H
#define FLASH_TRANSFORMS_UNPAD_PACK_H

#include "PackedBatch.h"
#include "Plan.h"

namespace mlir::flash::unpad {

/// Returns the packed results.
SmallVector<Value> packTokenwise(Emitter &emit, Operation *op, const Tokenwise &how,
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

  Results emitPacked(Emitter &emit, AttentionOp op, AttentionOperands operands,
                     AttentionOptions options, const PackedAttention &how, PackedBatch *queries,
                     PackedBatch *keys);
  static Results redoRows(Emitter &emit, AttentionOp op, const PackedAttention &how,
                          PackedBatch &keys, Results visible);

  /// Gathers along the last two dimensions, either of which may be null to stay as it is.
  Value renumber(Emitter &emit, Value operand, PackedBatch *rows, PackedBatch *columns);

  DenseMap<std::tuple<Value, PackedBatch *, PackedBatch *>, Value> renumbered;
};

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PACK_H
