#include "CodeGenerator.h"

#include "Entry.h"
#include "SelfContained.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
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

static llvm::Expected<std::unique_ptr<llvm::TargetMachine>> createMachine(StringRef cpu,
                                                                          bool optimize) {
  [[maybe_unused]] static const bool initialized = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    return true;
  }();
  auto builder = llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!builder)
    return builder.takeError();
  builder->setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  builder->setCodeGenOptLevel(optimize ? llvm::CodeGenOptLevel::Default
                                       : llvm::CodeGenOptLevel::None);
  auto native = builder->createTargetMachine();
  if (!native || cpu == "native")
    return native;
  if (!(*native)->getMCSubtargetInfo()->isCPUStringValid(cpu))
    return llvm::createStringError("unknown processor '" + cpu + "'");
  return builder->setCPU(cpu.str()).setFeatures("").createTargetMachine();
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

static void runPasses(llvm::Module &module, llvm::TargetMachine &machine, bool optimize) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  // The first step takes memref descriptors apart, which the quick instruction selector cannot
  // handle. Kernels need little more than their sums in registers and their inner loops widened.
  std::string steps = "function(instsimplify,adce";
  if (optimize)
    steps += ",early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
             "loop-mssa(loop-rotate,licm,simple-loop-unswitch),simplifycfg,"
             "instcombine<no-verify-fixpoint>,loop-mssa(indvars,licm),loop-vectorize,"
             "instcombine<no-verify-fixpoint>,simplifycfg";
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, steps + ")"));
  passes.run(module, modules);
}

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> generateObject(llvm::Module &module,
                                                                   StringRef cpu, bool optimize) {
  auto machine = createMachine(cpu, optimize);
  if (!machine)
    return machine.takeError();
  module.setDataLayout((*machine)->createDataLayout());
  module.setTargetTriple((*machine)->getTargetTriple());
  runPasses(module, **machine, optimize);
  makeSelfContained(module);
  skipIfStraight(*module.getFunction(kGraphName));
  return llvm::orc::SimpleCompiler(**machine)(module);
}

} // namespace mlir::flash::runner
