// The name of every `flash.*` attribute: what passes and users may attach to ops of any dialect.
#ifndef FLASH_DIALECT_MARKS_H
#define FLASH_DIALECT_MARKS_H

#include "llvm/ADT/StringRef.h"

namespace mlir::flash {

/// On an argument or result: the axis of which each rank holds only its slice.
inline constexpr llvm::StringLiteral kSequenceAxisAttrName = "flash.sequence_axis";

/// On an argument: the stream and the workspace of the function's attention on device buffers.
inline constexpr llvm::StringLiteral kStreamAttrName = "flash.stream";
inline constexpr llvm::StringLiteral kWorkspaceAttrName = "flash.workspace";

/// On an argument or result of a serving step: what it holds, such as "tokens" or "key_pool".
inline constexpr llvm::StringLiteral kRoleAttrName = "flash.role";

/// On the page table of a serving step: how many keys before a token any layer can see.
inline constexpr llvm::StringLiteral kWindowAttrName = "flash.window";

/// On a module that calls libflashmpi: how many processes must run it.
inline constexpr llvm::StringLiteral kRanksAttrName = "flash.ranks";

/// The name of the `shard.grid` in a module that has been spread over ranks.
inline constexpr llvm::StringLiteral kGridName = "flash_ranks";

/// On packed attention or its gradient: a promise that every token belongs to a sequence, so that
/// new buffers for the results need no clearing. Dropping it costs only time.
inline constexpr llvm::StringLiteral kOwnsAllRowsAttrName = "flash.owns_all_rows";

/// On a `cf.assert`: add `flashrt_last_error()` to the message, or, if the attribute is a string,
/// what the function of that name returns.
inline constexpr llvm::StringLiteral kLastErrorAttrName = "flash.last_error";

/// On an `scf.for` over a batch: a `cf.assert` that fails inside names the sequence.
inline constexpr llvm::StringLiteral kSequenceLoopAttrName = "flash.over_sequences";

/// On a `math.absf` in a score function: its derivative at zero is 1, as in JAX, and not 0.
inline constexpr llvm::StringLiteral kRisesAtZeroAttrName = "flash.rises_at_zero";

/// On a `memref.cast` during bufferization: the graph made it, and may write through it.
inline constexpr llvm::StringLiteral kPromisedAttrName = "flash.promised";

} // namespace mlir::flash

#endif // FLASH_DIALECT_MARKS_H
