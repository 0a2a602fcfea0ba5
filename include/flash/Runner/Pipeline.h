// The CPU runner's stages, which take everything but attention to the LLVM dialect.
#ifndef FLASH_RUNNER_PIPELINE_H
#define FLASH_RUNNER_PIPELINE_H

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace mlir::flash {

/// Refuses a graph that the stages below could not compile in reasonable time.
void buildHostLimitsPipeline(OpPassManager &pm);

/// Fuses element-wise work, and folds transposes, broadcasts and biases into matrix products.
void buildHostTensorPipeline(OpPassManager &pm);

/// Has a result that ends up in a slice of another tensor written there in the first place.
void buildHostPlacementPipeline(OpPassManager &pm);

/// Bufferizes and frees. Arguments are never written, and callers own the results.
void buildHostBufferizationPipeline(OpPassManager &pm);

/// Lowers buffers to the LLVM dialect, with calls into libflashhost. Without `optimize` the code
/// is quicker to compile and slower to run.
void buildHostLoweringPipeline(OpPassManager &pm, bool optimize = true);

/// Makes the stages and their passes available by name.
void registerHostPasses();

} // namespace mlir::flash

#endif // FLASH_RUNNER_PIPELINE_H
