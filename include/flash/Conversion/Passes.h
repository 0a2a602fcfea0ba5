// Lowering to the runtime.
#ifndef FLASH_CONVERSION_PASSES_H
#define FLASH_CONVERSION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flash {

/// Mark the arguments through which an embedding compiler supplies a CUstream and a workspace.
inline constexpr llvm::StringLiteral kStreamAttrName = "flash.stream";
inline constexpr llvm::StringLiteral kWorkspaceAttrName = "flash.workspace";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flash/Conversion/Passes.h.inc"

} // namespace mlir::flash

#endif // FLASH_CONVERSION_PASSES_H
