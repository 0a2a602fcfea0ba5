#include "flash-c/Passes.h"

#include "flash/InitAll.h"
#include "flash/Pipelines/Pipeline.h"
#include "flash/Recognition/Passes.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Pass.h"
#include "mlir/CAPI/Support.h"
#include "mlir/CAPI/Utils.h"

using namespace mlir;

template <typename Options>
static MlirLogicalResult add(void (*build)(OpPassManager &, const Options &), MlirOpPassManager pm,
                             MlirStringRef text, MlirStringCallback onError, void *userData) {
  Options options;
  detail::CallbackOstream errors(onError, userData);
  if (failed(options.parseFromString(unwrap(text), onError ? errors : llvm::nulls())))
    return mlirLogicalResultFailure();
  build(*unwrap(pm), options);
  return mlirLogicalResultSuccess();
}

void mlirFlashRegisterDialects(MlirDialectRegistry registry) {
  flash::registerFlashDialect(*unwrap(registry));
  flash::registerHostDialects(*unwrap(registry));
}

void mlirFlashRegisterPasses() { flash::registerFlashPasses(); }

MlirLogicalResult mlirFlashAddFusePipeline(MlirOpPassManager pm, MlirStringRef options,
                                           MlirStringCallback onError, void *userData) {
  return add(flash::buildFusePipeline, pm, options, onError, userData);
}

MlirLogicalResult mlirFlashAddPipeline(MlirOpPassManager pm, MlirStringRef options,
                                       MlirStringCallback onError, void *userData) {
  return add(flash::buildFlashPipeline, pm, options, onError, userData);
}
