// flash.merge in linalg, and its gradient.
#ifndef FLASH_LIB_TRANSFORMS_DECOMPOSE_MERGE_H
#define FLASH_LIB_TRANSFORMS_DECOMPOSE_MERGE_H

#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// The output and the lse.
SmallVector<Value> emitMerge(Emitter &emit, MergeOp op);

/// A gradient for each operand, in their order, from those of the two results.
SmallVector<Value> emitMergeGradients(Emitter &emit, MergeOp op, Value gradOutput, Value gradLse);

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_DECOMPOSE_MERGE_H
