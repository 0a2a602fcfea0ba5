// Sequence parallelism: spreading a program over ranks, and lowering their exchanges.
#ifndef FLASH_PARALLEL_PASSES_H
#define FLASH_PARALLEL_PASSES_H

#include "flash/Dialect/Marks.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flash {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flash/Parallel/Passes.h.inc"

/// The shard.grid of a module that has been spread.
inline constexpr llvm::StringLiteral kGridName = "flash_ranks";

} // namespace mlir::flash

#endif // FLASH_PARALLEL_PASSES_H
