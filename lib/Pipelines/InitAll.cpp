#include "flash/InitAll.h"

#include "flash/Conversion/Passes.h"
#include "flash/Dialect/FlashDialect.h"
#include "flash/Pipelines/Lowering.h"
#include "flash/Pipelines/Passes.h"
#include "flash/Pipelines/Pipeline.h"
#include "flash/Recognition/Passes.h"
#include "flash/Transforms/Passes.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"

using namespace mlir;

namespace {

/// Lets torch-mlir's `tm_tensor` ops be read in generic syntax, for --flash-fuse to rewrite.
struct TorchTensorDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchTensorDialect)

  explicit TorchTensorDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TorchTensorDialect>()) {
    allowUnknownOperations();
  }

  static StringRef getDialectNamespace() { return "tm_tensor"; }
};

} // namespace

void flash::registerFlashDialect(DialectRegistry &registry) {
  registry.insert<FlashDialect>();
  registerBufferizationModels(registry);
  registerDecompositionModels(registry);
}

void flash::registerFlashPasses() {
  registerFlashRecognitionPasses();
  registerFusePipeline();
  registerFlashTransformsPasses();
  registerFlashConversionPasses();
  registerFlashPipelinesPasses();
  registerFlashPipeline();
  if (&flash_lowering)
    flash_lowering.registerPasses();
}

void flash::registerEverything(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registry.insert<TorchTensorDialect>();
  registerFlashDialect(registry);
  registerAllPasses();
  registerFlashPasses();
}
