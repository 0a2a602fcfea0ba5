#include "Functions.h"

#include "flash/CodeGen/ExpandMath.h"
#include "flash/CodeGen/Machine.h"
#include "flash/Conversion/FunctionCompiler.h"
#include "flash/Dialect/Functions.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <mutex>

namespace mlir::flash::bridge {

/// void (flashrt_functions *)
constexpr StringLiteral kEntryName = "flash_store_code";

std::string writeFunctions(const AttentionCall &call) {
  ImplicitLocOpBuilder builder(UnknownLoc::get(call.op->getContext()), call.op->getContext());
  const auto anySize = [](int64_t rank, Type element) {
    return MemRefType::get(SmallVector<int64_t>(rank, ShapedType::kDynamic), element);
  };
  SmallVector<Type> types(2, anySize(4, builder.getF32Type()));
  for (Type capture : ValueRange(call.operands.captures).getTypes())
    types.push_back(anySize(cast<ShapedType>(capture).getRank(), getElementTypeOrSelf(capture)));
  OwningOpRef function =
      func::FuncOp::create(builder, "functions", builder.getFunctionType(types, {}));
  builder.setInsertionPointToStart(function->addEntryBlock());

  AttentionOperands operands;
  operands.query = operands.key = operands.value = function->getArgument(0);
  operands.outputDestination = function->getArgument(1);
  llvm::append_range(operands.captures, function->getArguments().drop_front(2));
  AttentionOp::create(builder, operands, AttentionOptions{.functions = call.options.functions});
  func::ReturnOp::create(builder);

  std::string text;
  llvm::raw_string_ostream(text) << *function;
  return text;
}

static LogicalResult lowerToLLVM(ModuleOp module) {
  expandMath(module, /*inlineFunctions=*/true);
  PassManager manager(module.getContext());
  manager.addPass(createSCFToControlFlowPass());
  manager.addPass(createConvertMathToLLVMPass());
  manager.addPass(createArithToLLVMConversionPass());
  manager.addPass(createConvertControlFlowToLLVMPass());
  manager.addPass(createConvertFuncToLLVMPass());
  manager.addPass(createReconcileUnrealizedCastsPass());
  return manager.run(module);
}

/// Gives the address of the module's entry.
static llvm::Expected<llvm::orc::ExecutorAddr> load(llvm::Module &module) {
  auto machine = createMachine("native", /*optimize=*/true);
  if (!machine)
    return machine.takeError();
  prepareForMachine(module, **machine, /*optimize=*/true);
  auto object = llvm::orc::SimpleCompiler(**machine)(module);
  if (!object)
    return object.takeError();

  // It is never destroyed, since a kernel may still be running when the process exits.
  static llvm::orc::LLJIT *jit = nullptr;
  static int64_t libraries = 0;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!jit) {
    auto made =
        llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create();
    if (!made)
      return made.takeError();
    jit = made->release();
  }
  auto library = jit->createJITDylib(std::to_string(libraries++));
  if (!library)
    return library.takeError();
  library->addToLinkOrder(*jit->getProcessSymbolsJITDylib());
  if (llvm::Error error = jit->addObjectFile(*library, std::move(*object)))
    return error;
  return jit->lookup(*library, kEntryName);
}

/// Leaves the module with nothing but the entry and what it refers to.
static LogicalResult defineEntry(ModuleOp module, const AttentionCall &call,
                                 flashrt_device device) {
  Operation *holder = call.op->getParentOp();
  Emitter emit(OpBuilder(call.op), call.op);
  emit.setInsertionPointToEnd(module.getBody());
  auto entry =
      LLVM::LLVMFuncOp::create(emit, kEntryName,
                               LLVM::LLVMFunctionType::get(emit.getType<LLVM::LLVMVoidType>(),
                                                           emit.getType<LLVM::LLVMPointerType>()));
  emit.setInsertionPointToStart(entry.addEntryBlock(emit));
  if (failed(FunctionCompiler(module).emitCode(emit, call, device, entry.getArgument(0))))
    return failure();
  LLVM::ReturnOp::create(emit, ValueRange());
  holder->erase();
  return success();
}

FailureOr<SmallVector<ShapedType>> compileFunctions(ModuleOp module, flashrt_device device,
                                                    std::optional<ArrayRef<int64_t>> differentiated,
                                                    flashrt_functions &functions) {
  const SmallVector<Operation *> ops = findAttentionCalls(module);
  if (ops.size() != 1 || !llvm::hasSingleElement(*module.getBody()) ||
      !isa<func::FuncOp>(ops[0]->getParentOp()))
    return emitError(module.getLoc(), "expected one function around one attention op");
  AttentionCall call(ops[0]);
  SmallVector<ShapedType> captures = llvm::map_to_vector(
      call.operands.captures, [](Value capture) { return cast<ShapedType>(capture.getType()); });
  const auto takesAnySize = [](ShapedType type) {
    return isa<MemRefType>(type) && cast<MemRefType>(type).getLayout().isIdentity() &&
           llvm::all_of(type.getShape(), ShapedType::isDynamic);
  };
  if (!call.options.functions || !llvm::all_of(captures, takesAnySize))
    return call.op->emitError("expected functions, and captures that are memrefs of any size");
  if (differentiated) {
    if (Operation *op = findOpWithoutDerivative(call.options.functions.score, *differentiated))
      return op->emitOpError("has no derivative");
    call.gradients.emplace().differentiatedCaptures.assign(*differentiated);
  }

  MLIRContext *context = module.getContext();
  Emitter::loadDialects(context);
  DialectRegistry registry;
  FunctionCompiler::addDependencies(registry);
  context->appendDialectRegistry(registry);
  context->loadAllAvailableDialects();
  if (failed(defineEntry(module, call, device)) || failed(lowerToLLVM(module)))
    return failure();
  llvm::LLVMContext llvmContext;
  const std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(module, llvmContext);
  if (!translated)
    return failure();
  auto entry = load(*translated);
  if (!entry)
    return emitError(module.getLoc(), toString(entry.takeError()));
  entry->toPtr<void (*)(flashrt_functions *)>()(&functions);
  return captures;
}

} // namespace mlir::flash::bridge
