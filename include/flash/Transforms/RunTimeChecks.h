// The constraints of attention and its gradient that only the running program can check.
#ifndef FLASH_TRANSFORMS_RUNTIMECHECKS_H
#define FLASH_TRANSFORMS_RUNTIMECHECKS_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Transforms/Emitter.h"

namespace mlir::flash {

/// (same-size), (covers-bound), (head-groups) and (first-head), where dynamic. Reads no buffer.
void emitSizeChecks(Emitter &emit, Operation *op);

/// (tables), for code that does not reach the runtime, which checks them itself.
void emitTableChecks(Emitter &emit, Operation *op);

/// The number of tokens of sequence `b`.
Value emitCount(Emitter &emit, Value starts, Value b);

/// Requires sequence `b` to lie within `tokens` tokens, and returns its length.
Value emitCheckedCount(Emitter &emit, Value starts, Value b, Value tokens, StringRef name);

} // namespace mlir::flash

#endif // FLASH_TRANSFORMS_RUNTIMECHECKS_H
