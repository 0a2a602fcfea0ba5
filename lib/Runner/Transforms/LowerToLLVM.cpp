// One conversion for all dialects, which is several times quicker than a pass for each.
#include "Passes.h"
#include "RequireBuffers.h"

#include "flash/Dialect/AttentionInterface.h"
#include "flash/Dialect/Marks.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ComplexToLLVM/ComplexToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/IndexToLLVM/IndexToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_LOWERTOLLVM
#include "Passes.h.inc"

namespace {

struct LowerToLLVMPass : impl::LowerToLLVMBase<LowerToLLVMPass> {
  void runOnOperation() override {
    auto refuse = [](linalg::LinalgOp op) -> WalkResult {
      return op.emitOpError("is not lowered yet; run --flash-host-outline-kernels first");
    };
    auto refuseFunctions = [](AttentionCallOpInterface op) -> WalkResult {
      if (op->getNumRegions() == 0)
        return WalkResult::advance();
      return op.emitOpError(
          "has functions that are not compiled yet; run --flash-to-runtime first");
    };
    if (failed(requireBuffers(getOperation())) || getOperation().walk(refuse).wasInterrupted() ||
        getOperation().walk(refuseFunctions).wasInterrupted())
      return signalPassFailure();

    // They describe the function to its caller, and LLVM would warn of them.
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      for (const StringRef name : {kRoleAttrName, kWindowAttrName}) {
        for (const unsigned number : llvm::seq(function.getNumArguments()))
          function.removeArgAttr(number, name);
        for (const unsigned number : llvm::seq(function.getNumResults()))
          function.removeResultAttr(number, StringAttr::get(&getContext(), name));
      }
    }

    LowerToLLVMOptions options(&getContext());
    options.allocLowering = LowerToLLVMOptions::AllocLowering::AlignedAlloc;
    options.useGenericFunctions = true;
    LLVMTypeConverter converter(&getContext(), options);

    RewritePatternSet patterns(&getContext());
    arith::populateArithToLLVMConversionPatterns(converter, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
    index::populateIndexToLLVMConversionPatterns(converter, patterns);
    ub::populateUBToLLVMConversionPatterns(converter, patterns);
    populateComplexToLLVMConversionPatterns(converter, patterns);
    populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
    populateFuncToLLVMConversionPatterns(converter, patterns);
    populateMathToLLVMConversionPatterns(converter, patterns);
    ConversionConfig config;
    config.allowPatternRollback = false;
    if (failed(applyPartialConversion(getOperation(), LLVMConversionTarget(getContext()),
                                      std::move(patterns), config)) ||
        failed(rename("_mlir_memref_to_llvm_aligned_alloc", "flash_host_alloc")) ||
        failed(rename("_mlir_memref_to_llvm_free", "flash_host_free")))
      signalPassFailure();
  }

  LogicalResult rename(StringRef from, StringRef to) {
    SymbolTable symbols(getOperation());
    Operation *function = symbols.lookup(from);
    return function ? symbols.rename(function, to) : success();
  }
};

} // namespace
} // namespace mlir::flash::runner
