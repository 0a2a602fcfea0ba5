// The gradients of the tensors that a score function reads, from that of its results.
#ifndef FLASH_LIB_TRANSFORMS_DECOMPOSE_CAPTURESUMS_H
#define FLASH_LIB_TRANSFORMS_DECOMPOSE_CAPTURESUMS_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// The last results of a gradient op. `gradients` is [B, H, Sq, Sk], perhaps summed along axes that
/// the function ignores. `arguments` holds the scores that it was given; null if it is additive.
SmallVector<Value> emitCaptureSums(Emitter &emit, const AttentionCall &call, Value gradients,
                                   Value arguments);

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_DECOMPOSE_CAPTURESUMS_H
