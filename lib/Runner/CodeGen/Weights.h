// Keeps a graph's constants away from LLVM, which would handle them an element at a time.
#ifndef FLASH_RUNNER_CODEGEN_WEIGHTS_H
#define FLASH_RUNNER_CODEGEN_WEIGHTS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::flash::runner {

/// The elements of a global as they lie in memory. The module's context owns them.
struct Weight {
  StringRef name;
  ArrayRef<char> bytes;
};

/// Turns the constant globals of a module in the LLVM dialect into declarations.
SmallVector<Weight> detachWeights(ModuleOp module);

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_CODEGEN_WEIGHTS_H
