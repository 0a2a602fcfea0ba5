#include "flash/Runner/Pipeline.h"

#include "Passes.h"

#include "flash/Pipelines/Lowering.h"
#include "flash/Support/Inliner.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/BufferizationToMemRef/BufferizationToMemRef.h"
#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/TensorToLinalg/TensorToLinalgPass.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::flash {
namespace runner {
namespace {

#define GEN_PASS_REGISTRATION
#include "Passes.h.inc"

} // namespace
} // namespace runner

void buildHostLimitsPipeline(OpPassManager &pm) { pm.addPass(runner::createCheckLimits()); }

void buildHostTensorPipeline(OpPassManager &pm) {
  pm.addPass(createPlainInlinerPass());
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createConvertTensorToLinalgPass());
  // Layers that each build the same mask or rotation then share one.
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
  pm.addPass(runner::createFuseElementwise());
  pm.addPass(createCSEPass());
}

void buildHostPlacementPipeline(OpPassManager &pm) {
  // The elimination's analysis compares every pair of ops that share a destination. That of an
  // insertion stays put, since it must come before the op that is to write into it.
  pm.addPass(runner::createPrepareBuffers({.linalgOnly = true}));
  pm.addPass(bufferization::createEmptyTensorEliminationPass());
}

void buildHostBufferizationPipeline(OpPassManager &pm) {
  pm.addPass(runner::createPrepareBuffers());
  pm.addPass(runner::createBufferize());

  // Upstream's deallocation pipeline, with one step added. Canonicalizing may remake an allocation
  // without its mark, so none comes between the marking and the pass that reads it.
  pm.addPass(memref::createExpandReallocPass({.emitDeallocs = false}));
  pm.addPass(createCanonicalizerPass());
  pm.addPass(runner::createFreeLocalBuffers());
  pm.addPass(bufferization::createOwnershipBasedBufferDeallocationPass());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(bufferization::createBufferDeallocationSimplificationPass());
  pm.addPass(bufferization::createLowerDeallocationsPass());
  pm.addPass(createCSEPass());
  pm.addPass(createCanonicalizerPass());

  // Frees each buffer after its last use, not at the end of the function.
  pm.addPass(runner::createHoistFrees());
  pm.addPass(createConvertBufferizationToMemRefPass());
}

void buildHostLoweringPipeline(OpPassManager &pm, bool optimize) {
  // The graph's own affine ops hide divisions, loads and stores that need guards.
  pm.addPass(createLowerAffinePass());
  pm.addPass(runner::createInsertChecks());
  pm.addPass(runner::createOutlineKernels());
  // Kernels take pointers, so most views now fold to offsets.
  pm.addPass(runner::createResolveViews());
  pm.addPass(createLowerAffinePass());
  pm.addPass(createConvertComplexToStandardPass());
  pm.addPass(runner::createExpandMath({.inlineFunctions = optimize}));
  pm.addPass(createConvertMathToFuncs());
  pm.addPass(createCSEPass());
  pm.addPass(runner::createSplitBlocks());
  pm.addPass(createSCFToControlFlowPass());
  pm.addPass(runner::createLowerToLLVM());
  pm.addPass(createReconcileUnrealizedCastsPass());
}

void registerHostPasses() {
  runner::registerPasses();
  PassPipelineRegistration<>("flash-host-tensors", "Optimise the work around attention",
                             buildHostTensorPipeline);
  PassPipelineRegistration<>("flash-host-bufferize", "Bufferize and free",
                             buildHostBufferizationPipeline);
  PassPipelineRegistration<>("flash-host-lower", "Lower buffers to the LLVM dialect",
                             [](OpPassManager &pm) { buildHostLoweringPipeline(pm); });
}

const Lowering flash_lowering = {.checkLimits = buildHostLimitsPipeline,
                                 .optimizeTensors = buildHostTensorPipeline,
                                 .placeResults = buildHostPlacementPipeline,
                                 .bufferize = buildHostBufferizationPipeline,
                                 .lowerToLLVM = buildHostLoweringPipeline,
                                 .registerPasses = registerHostPasses};

} // namespace mlir::flash
