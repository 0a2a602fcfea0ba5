// flash.cache_append as loops.
#ifndef FLASH_LIB_TRANSFORMS_DECOMPOSE_CACHEAPPEND_H
#define FLASH_LIB_TRANSFORMS_DECOMPOSE_CACHEAPPEND_H

#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// Emits the checks and the work of an op on tensors, and returns its new pools.
Emitter::Carried emitCacheAppend(Emitter &emit, CacheAppendOp op);

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_DECOMPOSE_CACHEAPPEND_H
