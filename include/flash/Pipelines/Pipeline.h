// --flash-pipeline: from a model's graph to the LLVM dialect.
#ifndef FLASH_PIPELINES_PIPELINE_H
#define FLASH_PIPELINES_PIPELINE_H

#include "flash/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::flash {

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  using Help = llvm::cl::desc;

  Option<std::string> target{*this, "target",
                             Help("cpu or sm_75 to sm_120; by default sm_80 for device=cuda")};
  Option<std::string> device{*this, "device",
                             Help("cpu, cuda or reference; by default the target's")};
  Option<bool> fuse{*this, "fuse", Help("If false, recognise nothing and decompose every flash op"),
                    llvm::cl::init(true)};
  Option<bool> recognize{*this, "recognize",
                         Help("If false, lower only the flash ops of the input"),
                         llvm::cl::init(true)};
  Option<bool> requireFusion{*this, "require-fusion", Help("As `strict` in --flash-fuse")};
  Option<PaddedRows> paddedRows{*this, "padded-rows", Help("As in --flash-unpad"),
                                llvm::cl::init(PaddedRows::Keep), paddedRowsValues()};
  Option<bool> pageCache{*this, "page-cache", Help("Run --flash-page-cache")};
  Option<unsigned> pageSize{*this, "page-size", Help("As in --flash-page-cache"),
                            llvm::cl::init(PageCachePassOptions().pageSize)};
  Option<CacheType> cacheType{*this, "cache-type", Help("As in --flash-page-cache"),
                              llvm::cl::init(CacheType::Same), cacheTypeValues()};
  Option<bool> lastTokens{*this, "last-tokens", Help("As in --flash-page-cache")};
  Option<int> ranks{*this, "ranks", Help("As in --flash-sequence-parallel"), llvm::cl::init(1)};
  Option<bool> strict{*this, "strict", Help("As in --flash-legalize")};
  ListOption<std::string> withhold{*this, "withhold", Help("As in --flash-legalize")};
  Option<bool> lower{
      *this, "lower",
      Help("If false, stop on tensors, with attention fused and fitted to the target"),
      llvm::cl::init(true)};
  Option<bool> deviceBuffers{*this, "device-buffers", Help("As in --flash-to-runtime")};
  Option<bool> validate{*this, "validate", Help("As in --flash-to-runtime")};
  Option<bool> optimize{*this, "optimize", Help("If false, compile sooner and run slower"),
                        llvm::cl::init(true)};
};

/// Turns TOSA, and arithmetic on whole tensors, into linalg.
void buildHostImportPipeline(OpPassManager &pm);

/// Unless `lower` is false, this needs a build of Flash that has the CPU runner.
void buildFlashPipeline(OpPassManager &pm, const PipelineOptions &options);
void registerFlashPipeline();

} // namespace mlir::flash

#endif // FLASH_PIPELINES_PIPELINE_H
