// flash.cache_append as loops.
#ifndef FLASH_TRANSFORMS_CACHEAPPEND_H
#define FLASH_TRANSFORMS_CACHEAPPEND_H

#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// Emits the op's work, and on tensors returns the new cache. On memrefs the work is one
/// scf.parallel, outside which only `checkTables` reads a buffer. Without that check, a token
/// whose table entries are bad is skipped.
Value emitCacheAppend(Emitter &emit, CacheAppendOp op, bool checkTables);

} // namespace mlir::flash

#endif // FLASH_TRANSFORMS_CACHEAPPEND_H
