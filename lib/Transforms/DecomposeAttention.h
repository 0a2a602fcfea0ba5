#ifndef FLASH_LIB_TRANSFORMS_DECOMPOSEATTENTION_H
#define FLASH_LIB_TRANSFORMS_DECOMPOSEATTENTION_H

#include "flash/Dialect/AttentionInterface.h"
#include "flash/Transforms/Emitter.h"

namespace mlir::flash {

/// Computes the results of an op on tensors by its formula.
SmallVector<Value> emitAttention(Emitter &emit, AttentionOpInterface op);

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_DECOMPOSEATTENTION_H
