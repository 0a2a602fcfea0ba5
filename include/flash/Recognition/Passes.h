// Finding attention in a graph, and explaining what was found.
#ifndef FLASH_RECOGNITION_PASSES_H
#define FLASH_RECOGNITION_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::flash {

enum class ReportFormat { Table, Json, Remarks };

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flash/Recognition/Passes.h.inc"

struct FuseOptions : PassPipelineOptions<FuseOptions> {
  Option<bool> strict{*this, "strict", llvm::cl::desc("As in --flash-recognize")};
};

/// --flash-fuse, which runs on a module.
void buildFusePipeline(OpPassManager &pm, const FuseOptions &options = {});
void registerFusePipeline();

} // namespace mlir::flash

#endif // FLASH_RECOGNITION_PASSES_H
