// The pass that opens --flash-pipeline.
#ifndef FLASH_PIPELINES_PASSES_H
#define FLASH_PIPELINES_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flash {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flash/Pipelines/Passes.h.inc"

} // namespace mlir::flash

#endif // FLASH_PIPELINES_PASSES_H
