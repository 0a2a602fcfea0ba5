// The passes that the host pipeline adds to upstream's.
#ifndef FLASH_RUNNER_TRANSFORMS_PASSES_H
#define FLASH_RUNNER_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flash::host {

#define GEN_PASS_DECL
#include "Passes.h.inc"

} // namespace mlir::flash::host

#endif // FLASH_RUNNER_TRANSFORMS_PASSES_H
