#include "flash/CodeGen/Machine.h"

#include "SelfContained.h"

#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

namespace mlir::flash {

llvm::Expected<std::unique_ptr<llvm::TargetMachine>> createMachine(llvm::StringRef cpu,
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

void prepareForMachine(llvm::Module &module, llvm::TargetMachine &machine, bool optimize) {
  module.setDataLayout(machine.createDataLayout());
  module.setTargetTriple(machine.getTargetTriple());
  runPasses(module, machine, optimize);
  makeSelfContained(module);
}

} // namespace mlir::flash
