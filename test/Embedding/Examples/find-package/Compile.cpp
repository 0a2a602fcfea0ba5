// A compiler that runs Flash's pipeline on a file, which may hold ops that Flash does not know.
#include "flash/Conversion/Passes.h"
#include "flash/InitAll.h"
#include "flash/Pipelines/Pipeline.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;

int main(int argc, char **argv) {
  if (argc != 2)
    return 2;

  DialectRegistry registry;
  flash::registerFlashDialect(registry);
  flash::registerHostDialects(registry);
  MLIRContext context(registry);
  context.allowUnregisteredDialects();

  flash::PipelineOptions options;
  options.target = "sm_80";
  options.lower = false;
  PassManager pm(&context);
  flash::buildFlashPipeline(pm, options);

  // The host's own passes and bufferization go here.
  pm.addPass(bufferization::createOneShotBufferizePass({.allowUnknownOps = true}));
  pm.addPass(flash::createToRuntimePass({.device = "cuda"}));

  const auto module = parseSourceFile<ModuleOp>(argv[1], &context);
  if (!module || failed(pm.run(*module)))
    return 1;
  module.get().print(llvm::outs());
  return 0;
}
