#include "flash/Pipelines/Pipeline.h"

#include "flash/Conversion/Passes.h"
#include "flash/Pipelines/Lowering.h"
#include "flash/Pipelines/Passes.h"
#include "flash/Recognition/Passes.h"
#include "flash/Support/Inliner.h"
#include "flash/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace {

/// Building a pipeline cannot fail, so running it does.
struct RefuseLowering : PassWrapper<RefuseLowering, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RefuseLowering)

  void runOnOperation() override {
    emitError(UnknownLoc::get(&getContext()))
        << "this build of Flash has no CPU runner to lower the rest of the graph; use lower=false, "
           "or build with -DFLASH_BUILD_RUNNER=ON";
    signalPassFailure();
  }
};

} // namespace

void flash::buildHostImportPipeline(OpPassManager &pm) {
  pm.addPass(createImportPass());
  pm.addPass(createConvertElementwiseToLinalgPass());
}

void flash::buildFlashPipeline(OpPassManager &pm, const PipelineOptions &options) {
  std::string target = options.target, device = options.device;
  if (target.empty())
    target = device == "cuda" || options.deviceBuffers ? "sm_80" : "cpu";
  if (device.empty())
    device = target == "cpu" ? "cpu" : "cuda";

  const Lowering *lowering = &flash_lowering;
  if (options.lower && !lowering)
    return pm.addPass(std::make_unique<RefuseLowering>());

  // Before anything is inlined.
  if (options.lower)
    lowering->checkLimits(pm);

  // Recognition reads linalg.
  buildHostImportPipeline(pm);
  if (options.fuse && options.recognize) {
    FuseOptions fuse;
    fuse.strict = options.requireFusion.getValue();
    buildFusePipeline(pm, fuse);
  } else {
    pm.addPass(createPlainInlinerPass());
    pm.addPass(createImportTorchAttentionPass());
  }

  // A serving step has no padding left for the next pass to find.
  if (options.pageCache || options.pageSize.hasValue() || options.cacheType != CacheType::Same ||
      options.lastTokens)
    pm.addPass(createPageCachePass(
        {options.pageSize, options.cacheType, options.lastTokens, options.strict}));

  // Kernels skip hidden keys by themselves, so packing pays only where padded queries can go too.
  if (options.fuse && options.paddedRows == PaddedRows::Zero) {
    pm.addPass(createCSEPass());
    pm.addPass(createUnpadPass({PaddedRows::Zero, /*skipCopies=*/true}));
  }

  // Packed tokens are what the ranks share out. Dead ops would have slices gathered for nothing.
  if (options.ranks != 1) {
    pm.addPass(createCanonicalizerPass());
    pm.addPass(createSequenceParallelPass({options.ranks}));
  }

  // Legalizing comes after every pass that makes attention ops. It may decompose, pad or repeat,
  // so the lowering's passes on tensors come after it, and fuse that work with its neighbours.
  if (options.fuse)
    pm.addPass(createLegalizePass(
        {target, options.strict || options.requireFusion, llvm::to_vector(options.withhold)}));
  pm.addPass(createDecomposePass({/*dataMovementOnly=*/options.fuse}));
  if (!options.lower)
    return;
  lowering->optimizeTensors(pm);

  // Until here exchanges are pure, so equal ones merge and unused ones go.
  pm.addPass(createToMpiPass());

  // A result that ends up in a slice of another tensor is written there in the first place.
  pm.addPass(createAddDestinationsPass());
  lowering->placeResults(pm);
  lowering->bufferize(pm);

  if (options.deviceBuffers)
    pm.addPass(createRefuseHostAccessPass());

  // Calls take bare pointers, so deallocations must be in place by now. The lowering of
  // assertions reports the runtime's reason.
  pm.addPass(createToRuntimePass(
      {device, options.deviceBuffers, options.validate, /*printErrors=*/false}));
  lowering->lowerToLLVM(pm, options.optimize);
}

void flash::registerFlashPipeline() {
  PassPipelineRegistration<PipelineOptions>(
      "flash-pipeline", "Fuse attention, and lower everything to the LLVM dialect",
      buildFlashPipeline);
}
