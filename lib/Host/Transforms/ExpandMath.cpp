#include "Passes.h"
#include "RequireBuffers.h"

#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::flash::host {

#define GEN_PASS_DEF_EXPANDMATH
#include "HostPasses.h.inc"

namespace {

/// Computes `op` in f32 and rounds, if it is arithmetic on bf16 or a function of f16.
void computeInF32(Operation *op) {
  const bool isFunction = isa_and_nonnull<math::MathDialect>(op->getDialect());
  const auto isShort = [&](Type type) { return type.isBF16() || (isFunction && type.isF16()); };
  if (!isFunction && !isa_and_nonnull<arith::ArithDialect>(op->getDialect()))
    return;
  if (isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp, arith::ExtFOp>(op) ||
      (isa<arith::TruncFOp>(op) && op->getOperand(0).getType().isF32()))
    return;

  OpBuilder builder(op);
  const Type f32 = builder.getF32Type();
  for (OpOperand &operand : op->getOpOperands())
    if (isShort(operand.get().getType()))
      operand.set(arith::ExtFOp::create(builder, op->getLoc(), f32, operand.get()));
  builder.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    const Type type = result.getType();
    if (!isShort(type))
      continue;
    result.setType(f32);
    auto rounded = arith::TruncFOp::create(builder, op->getLoc(), type, result);
    result.replaceAllUsesExcept(rounded, rounded);
  }
}

/// Whether LLVM has no instruction or intrinsic that computes `op` accurately.
bool needsLibm(Operation *op) {
  return isa<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp, math::ErfOp, math::ErfcOp,
             math::ExpM1Op, math::Log1pOp>(op);
}

struct ExpandMathPass : impl::ExpandMathBase<ExpandMathPass> {
  using ExpandMathBase::ExpandMathBase;

  void runOnOperation() override {
    if (failed(requireBuffers(getOperation())))
      return signalPassFailure();
    getOperation().walk(computeInF32);

    RewritePatternSet expansions(&getContext());
    arith::populateCeilFloorDivExpandOpsPatterns(expansions);
    arith::populateExpandBFloat16Patterns(expansions);
    populateMathAlgebraicSimplificationPatterns(expansions);
    // These three are accurate to a few ulp everywhere. Upstream's sine and logarithm are not.
    if (inlineFunctions)
      populateMathPolynomialApproximationPatterns(expansions, [](StringRef name) {
        return name == "math.exp" || name == "math.tanh" || name == "math.erf";
      });
    (void)applyPatternsGreedily(getOperation(), std::move(expansions));

    SmallVector<Operation *> calls;
    getOperation().walk([&](Operation *op) {
      if (needsLibm(op))
        calls.push_back(op);
    });
    if (calls.empty())
      return;
    RewritePatternSet toLibm(&getContext());
    populateMathToLibmConversionPatterns(toLibm);
    (void)applyOpPatternsGreedily(calls, std::move(toLibm));
  }
};

} // namespace
} // namespace mlir::flash::host
