#include "flash/CodeGen/ExpandMath.h"

#include "Passes.h"
#include "RequireBuffers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_EXPANDMATH
#include "Passes.h.inc"

namespace {

struct ExpandMathPass : impl::ExpandMathBase<ExpandMathPass> {
  using ExpandMathBase::ExpandMathBase;

  void runOnOperation() override {
    if (failed(requireBuffers(getOperation())))
      return signalPassFailure();
    expandMath(getOperation(), inlineFunctions);
  }
};

} // namespace
} // namespace mlir::flash::runner
