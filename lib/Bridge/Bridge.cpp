// Runs Flash's passes on a framework's description of its graph, and compiles the score and mask
// functions that they find. See docs/architecture.md.
#include "Dialect.h"
#include "Functions.h"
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

/// Each entry point answers with a JSON object: `result`, which is null after an error, and
/// `diagnostics`.
using Receiver = void (*)(const char *json);

static void answer(const char *text, Receiver receive, function_ref<json::Value(ModuleOp)> work) {
  MLIRContext context(makeRegistry(), MLIRContext::Threading::DISABLED);
  json::Array diagnostics;
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    diagnostics.push_back(json::Object{{"place", bridge::getPlace(diagnostic.getLocation())},
                                       {"message", json::fixUTF8(diagnostic.str())}});
  });
  const OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  json::Value result = module ? work(*module) : nullptr;
  const json::Value whole =
      json::Object{{"result", std::move(result)}, {"diagnostics", std::move(diagnostics)}};
  receive(llvm::formatv("{0}", whole).str().c_str());
}

/// `text` is a module with a function `main` of one block, and `passes` a pipeline of those in
/// Recognition and Transforms. The result is the function's body after them.
extern "C" void flashBridgeTransform(const char *text, const char *passes, Receiver receive) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    registerFlashRecognitionPasses();
    registerFlashTransformsPasses();
  });

  answer(text, receive, [&](ModuleOp module) -> json::Value {
    PassManager manager(module.getContext());
    std::string complaint;
    llvm::raw_string_ostream complaints(complaint);
    if (failed(parsePassPipeline(passes, manager, complaints))) {
      emitError(UnknownLoc::get(module.getContext()), complaint);
      return nullptr;
    }
    bridge::JsonWriter writer(module.lookupSymbol<func::FuncOp>("main").front());
    return succeeded(manager.run(module)) ? writer.write() : nullptr;
  });
}

/// See compileFunctions(). `differentiated` is null for the forward pass. The result lists the
/// element type and the rank of each capture.
extern "C" void flashBridgeCompile(const char *text, flashrt_device device,
                                   const int64_t *differentiated, int64_t count,
                                   flashrt_functions *functions, Receiver receive) {
  answer(text, receive, [&](ModuleOp module) -> json::Value {
    std::optional<ArrayRef<int64_t>> numbers;
    if (differentiated)
      numbers.emplace(differentiated, count);
    const auto captures = bridge::compileFunctions(module, device, numbers, *functions);
    if (failed(captures))
      return nullptr;
    return json::Array(llvm::map_range(*captures, [](ShapedType type) -> json::Value {
      return json::Array{llvm::formatv("{0}", type.getElementType()), type.getRank()};
    }));
  });
}
