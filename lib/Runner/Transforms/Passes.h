// The passes that the CPU runner adds to upstream's.
#ifndef FLASH_RUNNER_TRANSFORMS_PASSES_H
#define FLASH_RUNNER_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flash::runner {

#define GEN_PASS_DECL
#include "Passes.h.inc"

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_PASSES_H
