// The constraints of ops that only the running program can check.
#ifndef FLASH_DIALECT_RUNTIMECHECKS_H
#define FLASH_DIALECT_RUNTIMECHECKS_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// (same-size), (covers-bound), (head-groups) and (first-head), where dynamic. Reads no buffer.
void emitSizeChecks(Emitter &emit, Operation *op);

/// (same-size) of an append.
void emitAppendSizeChecks(Emitter &emit, CacheAppendOp op);

/// (tables), for code that does not reach the runtime, which checks them itself.
void emitTableChecks(Emitter &emit, Operation *op);

/// The number of tokens of sequence `b`.
Value emitCount(Emitter &emit, Value starts, Value b);

/// Requires sequence `b` to lie within `tokens` tokens, and returns its length.
Value emitCheckedCount(Emitter &emit, Value starts, Value b, Value tokens, StringRef name);

/// Where a token of `op` lies along `dim`, which is its batch or its sequence axis.
Value emitCheckedPlace(Emitter &emit, UnpadOp op, Value token, int64_t dim);

/// Checks that a slot of `op` is negative or names a packed token.
void emitSlotCheck(Emitter &emit, PadOp op, Value slot);

} // namespace mlir::flash

#endif // FLASH_DIALECT_RUNTIMECHECKS_H
