#include "flash/CodeGen/Ptx.h"

#include "flash/CodeGen/ExpandMath.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/Analysis/LazyValueInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

static constexpr StringLiteral kExactAttrName = "exact";

void flash::addPtxDependencies(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect, LLVM::LLVMDialect,
                  math::MathDialect, ub::UBDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

void flash::keepExact(Operation *division) {
  division->setAttr(kExactAttrName, UnitAttr::get(division->getContext()));
}

/// Chooses the forms of a few ops that are several times cheaper on a card.
static void cheapen(Operation *op) {
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op))
    op->setAttr("fastmath",
                arith::FastMathFlagsAttr::get(op->getContext(), arith::FastMathFlags::nsz));
  if (!isa<arith::DivFOp>(op) || op->removeAttr(kExactAttrName) ||
      !op->getResult(0).getType().isF32())
    return;
  OpBuilder builder(op);
  op->replaceAllUsesWith(LLVM::CallIntrinsicOp::create(builder, op->getLoc(), builder.getF32Type(),
                                                       builder.getStringAttr("llvm.nvvm.div.full"),
                                                       op->getOperands()));
  op->erase();
}

static LogicalResult lowerToLLVM(ModuleOp module) {
  MLIRContext *context = module.getContext();
  const LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();
  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  return success();
}

static std::unique_ptr<llvm::TargetMachine> createCardMachine() {
  [[maybe_unused]] static const bool initialized = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return true;
  }();
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, "sm_75", "+ptx75", {}, std::nullopt));
}

/// A card's integers have 32 bits, and an op on an index takes two instructions or more. So those
/// whose operands and result are known to fit are done in 32.
static void narrowIntegers(llvm::Function &function, llvm::LazyValueInfo &ranges) {
  SmallVector<llvm::Instruction *> narrow;
  for (llvm::Instruction &op : llvm::instructions(function)) {
    const auto fits = [&](llvm::Value *value) {
      if (!value->getType()->isIntegerTy(64))
        return value->getType()->isIntegerTy(1);
      const llvm::ConstantRange range = ranges.getConstantRange(value, &op, /*UndefAllowed=*/false);
      return range.getSignedMin().sgt(INT32_MIN) && range.getSignedMax().sle(INT32_MAX);
    };
    using I = llvm::Instruction;
    const bool commutesWithExtension =
        llvm::isa<llvm::MinMaxIntrinsic>(op) ||
        llvm::is_contained<unsigned>({I::Add, I::Sub, I::Mul, I::SDiv, I::SRem}, op.getOpcode()) ||
        llvm::isa<llvm::ICmpInst, llvm::SelectInst>(op);
    const auto operands = llvm::drop_end(op.operands(), llvm::isa<llvm::CallInst>(op) ? 1 : 0);
    if (commutesWithExtension && op.getOperand(1)->getType()->isIntegerTy(64) && fits(&op) &&
        llvm::all_of(operands, fits))
      narrow.push_back(&op);
  }
  for (llvm::Instruction *op : narrow) {
    llvm::IRBuilder<> builder(op);
    const auto in = [&](int k) {
      return builder.CreateTrunc(op->getOperand(k), builder.getInt32Ty());
    };
    llvm::Value *result = nullptr;
    if (auto *test = llvm::dyn_cast<llvm::ICmpInst>(op))
      result = builder.CreateICmp(test->getPredicate(), in(0), in(1));
    else if (auto *extreme = llvm::dyn_cast<llvm::MinMaxIntrinsic>(op))
      result = builder.CreateBinaryIntrinsic(extreme->getIntrinsicID(), in(0), in(1));
    else if (auto *binary = llvm::dyn_cast<llvm::BinaryOperator>(op))
      result = builder.CreateBinOp(binary->getOpcode(), in(0), in(1));
    else
      result = builder.CreateSelect(op->getOperand(0), in(1), in(2));
    op->replaceAllUsesWith(builder.CreateSExt(result, op->getType()));
    op->eraseFromParent();
  }
}

static std::string assemble(llvm::Module &module) {
  const std::unique_ptr<llvm::TargetMachine> machine = createCardMachine();
  module.setDataLayout(machine->createDataLayout());
  module.setTargetTriple(machine->getTargetTriple());
  {
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager components;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine.get());
    builder.registerModuleAnalyses(modules);
    builder.registerCGSCCAnalyses(components);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, components, modules);
    llvm::Function &function = *llvm::find_if_not(module, std::mem_fn(&llvm::Function::empty));
    builder
        .buildFunctionSimplificationPipeline(llvm::OptimizationLevel::O1,
                                             llvm::ThinOrFullLTOPhase::None)
        .run(function, functions);
    narrowIntegers(function, functions.getResult<llvm::LazyValueAnalysis>(function));
  }
  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(module);
  return text.str().str();
}

/// What lies between the braces of the one function, where a return jumps to the end.
static std::string extractBody(StringRef text) {
  std::string body;
  SmallVector<StringRef> lines;
  text.split("\n{\n").second.rsplit("\n}").first.split(lines, '\n');
  for (StringRef &line : lines)
    line = line.split("//").first.trim();
  llvm::erase(lines, "");
  if (lines.back() == "ret;")
    lines.pop_back();
  for (StringRef line : lines)
    body += (line == "ret;" ? "bra $Lend;" : line.str()) + "\n";
  return llvm::is_contained(lines, "ret;") ? body + "$Lend:\n" : body;
}

FailureOr<std::string> flash::compileToPtx(ModuleOp module) {
  expandMath(module, /*inlineFunctions=*/true);
  module.walk(cheapen);
  if (failed(lowerToLLVM(module)))
    return failure();
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(module, context);
  if (!translated)
    return failure();
  return extractBody(assemble(*translated));
}
