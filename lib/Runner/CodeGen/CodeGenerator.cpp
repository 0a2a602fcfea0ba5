#include "CodeGenerator.h"

#include "Entry.h"

#include "flash/CodeGen/Machine.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::flash::runner {

static void addWordsEntry(llvm::Module &module) {
  llvm::Function *graph = module.getFunction(kGraphName);
  graph->setLinkage(llvm::GlobalValue::InternalLinkage);

  llvm::IRBuilder<> builder(module.getContext());
  auto *entry = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), builder.getPtrTy(), /*isVarArg=*/false),
      llvm::GlobalValue::ExternalLinkage, kWordsEntryName, module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", entry));
  const auto word = [&](size_t index) {
    return builder.CreateConstGEP1_64(builder.getInt64Ty(), entry->getArg(0), index);
  };
  SmallVector<llvm::Value *> arguments;
  for (const llvm::Argument &parameter : graph->args())
    arguments.push_back(builder.CreateLoad(parameter.getType(), word(parameter.getArgNo())));
  llvm::Value *results = builder.CreateCall(graph, arguments);
  if (!results->getType()->isVoidTy())
    builder.CreateStore(results, word(arguments.size()));
  builder.CreateRetVoid();
}

std::unique_ptr<llvm::Module> translateGraph(ModuleOp module, llvm::LLVMContext &context) {
  registerBuiltinDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());
  std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(module, context);
  if (translated)
    addWordsEntry(*translated);
  return translated;
}

llvm::Error checkRunsHere(StringRef cpu) {
  if (cpu == "native")
    return llvm::Error::success();
  auto machine = createMachine(cpu, /*optimize=*/false);
  if (!machine)
    return machine.takeError();
  const llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  for (const auto &feature : (*machine)->getMCSubtargetInfo()->getEnabledProcessorFeatures())
    if (present.contains(feature.Key) && !present.at(feature.Key))
      return llvm::createStringError("code for '" + cpu + "' cannot run on this processor, which " +
                                     "lacks " + feature.Key);
  return llvm::Error::success();
}

/// A graph without loops of its own only calls kernels. Its code need not be good.
static void skipIfStraight(llvm::Function &graph) {
  SmallVector<std::pair<const llvm::BasicBlock *, const llvm::BasicBlock *>> backEdges;
  llvm::FindFunctionBackedges(graph, backEdges);
  if (!backEdges.empty())
    return;
  graph.addFnAttr(llvm::Attribute::NoInline);
  graph.addFnAttr(llvm::Attribute::OptimizeNone);
}

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> generateObject(llvm::Module &module,
                                                                   StringRef cpu, bool optimize) {
  auto machine = createMachine(cpu, optimize);
  if (!machine)
    return machine.takeError();
  prepareForMachine(module, **machine, optimize);
  skipIfStraight(*module.getFunction(kGraphName));
  return llvm::orc::SimpleCompiler(**machine)(module);
}

} // namespace mlir::flash::runner
