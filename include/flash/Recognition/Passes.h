// Finding attention in a graph, and explaining what was found.
#ifndef FLASH_RECOGNITION_PASSES_H
#define FLASH_RECOGNITION_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::flash {

enum class ReportFormat { Table, Json, Remarks, Html };

/// On an op whose result holds independent draws, each 0 with this f32 probability p and otherwise
/// 1 / (1 - p). Its first operand is a seed as `flash.attention` takes it. Attention whose
/// probabilities are multiplied by such draws makes its own, so nothing else may depend on them.
inline constexpr llvm::StringLiteral kDropoutAttrName = "flash.dropout";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flash/Recognition/Passes.h.inc"

struct FuseOptions : PassPipelineOptions<FuseOptions> {
  Option<bool> strict{*this, "strict", llvm::cl::desc("As in --flash-recognize")};
  Option<bool> functions{*this, "functions", llvm::cl::desc("As in --flash-recognize"),
                         llvm::cl::init(true)};
};

/// --flash-fuse, which runs on a module.
void buildFusePipeline(OpPassManager &pm, const FuseOptions &options = {});
void registerFusePipeline();

} // namespace mlir::flash

#endif // FLASH_RECOGNITION_PASSES_H
