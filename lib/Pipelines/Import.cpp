// Each step runs only on a graph that needs it, so that other graphs pay for one walk.
#include "flash/Pipelines/Passes.h"

#include "flash/Support/WeightsFile.h"
#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::flash {

#define GEN_PASS_DEF_IMPORTPASS
#include "flash/Pipelines/Passes.h.inc"

namespace {

/// Whether `op` casts a tensor to or from unsigned integers.
bool changesSignedness(Operation *op) {
  const auto isUnsigned = [](Type type) { return getElementTypeOrSelf(type).isUnsignedInteger(); };
  return isa<UnrealizedConversionCastOp>(op) && (llvm::any_of(op->getOperandTypes(), isUnsigned) ||
                                                 llvm::any_of(op->getResultTypes(), isUnsigned));
}

/// Arithmetic is signless already, so this leaves those casts with nothing to do.
void dropSignedness(ModuleOp module) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([](IntegerType type) -> Type {
    return IntegerType::get(type.getContext(), type.getWidth());
  });
  replacer.addReplacement([&](DenseIntElementsAttr values) -> Attribute {
    return values.bitcast(replacer.replace(values.getElementType()));
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

struct ImportPass : impl::ImportPassBase<ImportPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    for (const std::unique_ptr<Pass> &pass :
         {createTosaToSCFPass(), tosa::createTosaToLinalg(), createTosaToTensorPass()})
      pass->getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (failed(mapWeights(getOperation())))
      return signalPassFailure();
    const auto holds = [&](function_ref<bool(Operation *)> wanted) {
      const auto visit = [&](Operation *op) { return WalkResult(failure(wanted(op))); };
      return getOperation().walk(visit).wasInterrupted();
    };
    OpPassManager pm(ModuleOp::getOperationName(), OpPassManager::Nesting::Implicit);
    if (holds([](Operation *op) { return op->getName().getDialectNamespace() == "tosa"; })) {
      pm.addPass(createTosaToSCFPass());
      tosa::addTosaToLinalgPasses(pm, {}, {}, /*validationOptions=*/std::nullopt);
      pm.addPass(createTosaToArithPass({.includeApplyRescale = true}));
      pm.addPass(createTosaToTensorPass());
      pm.addPass(createCanonicalizerPass());
      if (failed(runPipeline(pm, getOperation())))
        return signalPassFailure();
    }
    if (holds(changesSignedness))
      dropSignedness(getOperation());
  }
};

} // namespace
} // namespace mlir::flash
