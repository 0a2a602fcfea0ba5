// Runs Flash's passes on a framework's description of its graph. See docs/architecture.md.
#include "Dialect.h"
#include "Json.h"

#include "flash/Dialect/FlashDialect.h"
#include "flash/Recognition/Passes.h"
#include "flash/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

#include <mutex>

using namespace mlir;
using namespace mlir::flash;
namespace json = llvm::json;

static DialectRegistry makeRegistry() {
  DialectRegistry registry;
  registry
      .insert<arith::ArithDialect, bridge::BridgeDialect, cf::ControlFlowDialect, FlashDialect,
              func::FuncDialect, linalg::LinalgDialect, math::MathDialect, tensor::TensorDialect>();
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
  return registry;
}

/// The function's body after the passes, or null.
static json::Value transform(MLIRContext &context, StringRef text, StringRef passes) {
  const OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  if (!module)
    return nullptr;
  PassManager manager(&context);
  std::string complaint;
  llvm::raw_string_ostream complaints(complaint);
  if (failed(parsePassPipeline(passes, manager, complaints))) {
    emitError(UnknownLoc::get(&context), complaint);
    return nullptr;
  }
  bridge::JsonWriter writer(module.get().lookupSymbol<func::FuncOp>("main").front());
  return succeeded(manager.run(*module)) ? writer.write() : nullptr;
}

/// `text` is a module with a function `main` of one block, and `passes` a pipeline of those in
/// Recognition and Transforms. `receive` gets a JSON object: `body`, which is null after an error,
/// and `diagnostics`.
extern "C" void flashBridgeTransform(const char *text, const char *passes,
                                     void (*receive)(const char *json)) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    registerFlashRecognitionPasses();
    registerFlashTransformsPasses();
  });

  MLIRContext context(makeRegistry(), MLIRContext::Threading::DISABLED);
  json::Array diagnostics;
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    diagnostics.push_back(json::Object{{"place", bridge::getPlace(diagnostic.getLocation())},
                                       {"message", json::fixUTF8(diagnostic.str())}});
  });
  json::Value body = transform(context, text, passes);
  const json::Value answer =
      json::Object{{"body", std::move(body)}, {"diagnostics", std::move(diagnostics)}};
  receive(llvm::formatv("{0}", answer).str().c_str());
}
