#include "flash/CodeGen/ExpandMath.h"

#include "Float8.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <cmath>

namespace mlir::flash {
namespace {

/// Computes `op` in f32 and rounds, if it is arithmetic on bf16 or f8E4M3FN, or a function of f16.
void computeInF32(Operation *op) {
  const bool isFunction = isa_and_nonnull<math::MathDialect>(op->getDialect());
  const auto isShort = [&](Type type) {
    return isa<BFloat16Type, Float8E4M3FNType>(type) || (isFunction && type.isF16());
  };
  if (!isFunction && !isa_and_nonnull<arith::ArithDialect>(op->getDialect()))
    return;
  if (isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp, arith::ExtFOp>(op) ||
      (isa<arith::TruncFOp>(op) && op->getOperand(0).getType().isF32()))
    return;

  OpBuilder builder(op);
  const Type f32 = builder.getF32Type();
  if (isa<arith::TruncFOp>(op) && isa<Float16Type, BFloat16Type>(op->getOperand(0).getType()))
    return op->setOperand(0, arith::ExtFOp::create(builder, op->getLoc(), f32, op->getOperand(0)));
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

/// exp(x)  ->  exp(x + 32) * exp(-32), for the x whose result is subnormal in f32.
///
/// Upstream's polynomial gives zero there, which a logarithm would turn into an infinity.
void keepSubnormals(math::ExpOp op) {
  if (!op.getType().isF32())
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  const auto number = [&](float value) -> Value {
    return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
  };
  const Value x = op.getOperand();
  const Value below = arith::CmpFOp::create(builder, arith::CmpFPredicate::OLT, x, number(-87));
  const Value above = arith::CmpFOp::create(builder, arith::CmpFPredicate::OGT, x, number(-104));
  const Value isTiny = arith::AndIOp::create(builder, below, above);
  const Value raised = arith::AddFOp::create(builder, x, number(32));
  op.setOperand(arith::SelectOp::create(builder, isTiny, raised, x));

  builder.setInsertionPointAfter(op);
  const Value one = number(1);
  const Value factor = arith::SelectOp::create(builder, isTiny, number(std::exp(-32.0f)), one);
  auto lowered = arith::MulFOp::create(builder, op, factor);
  op.getResult().replaceAllUsesExcept(lowered, lowered);
}

/// powf(x, 0.5)  ->  sqrt(x == -inf || x == 0 ? |x| : x), and likewise for -0.5 and 0.75.
///
/// Outranks upstream's pattern for these exponents, which takes the root of x itself. A power
/// ignores the sign of an infinity or a zero, and a root does not.
struct PowerToRoots : OpRewritePattern<math::PowFOp> {
  explicit PowerToRoots(MLIRContext *context) : OpRewritePattern(context, /*benefit=*/100) {}

  LogicalResult matchAndRewrite(math::PowFOp op, PatternRewriter &rewriter) const override {
    APFloat exponent(0.0);
    if (!matchPattern(op.getRhs(), m_ConstantFloat(&exponent)) ||
        llvm::none_of(ArrayRef{0.5, -0.5, 0.75},
                      [&](double value) { return exponent.isExactlyValue(value); }))
      return rewriter.notifyMatchFailure(op, "not a power that roots give");

    const Location loc = op.getLoc();
    const Value x = op.getLhs();
    const auto equals = [&](const APFloat &number) -> Value {
      return arith::CmpFOp::create(rewriter, loc, arith::CmpFPredicate::OEQ, x,
                                   createScalarOrSplatConstant(rewriter, loc, x.getType(), number));
    };
    const Value isZero = equals(APFloat::getZero(exponent.getSemantics()));
    const Value losesSign = arith::OrIOp::create(
        rewriter, loc, isZero, equals(APFloat::getInf(exponent.getSemantics(), /*Negative=*/true)));
    const Value base = arith::SelectOp::create(rewriter, loc, losesSign,
                                               math::AbsFOp::create(rewriter, loc, x), x);
    if (exponent.isNegative()) {
      rewriter.replaceOpWithNewOp<math::RsqrtOp>(op, base);
      return success();
    }
    Value root = math::SqrtOp::create(rewriter, loc, base);
    if (exponent.isExactlyValue(0.75))
      root = arith::MulFOp::create(rewriter, loc, root, math::SqrtOp::create(rewriter, loc, root));
    rewriter.replaceOp(op, root);
    return success();
  }
};

/// Whether LLVM has no instruction or intrinsic that computes `op` accurately.
bool needsLibm(Operation *op) {
  return isa<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp, math::ErfOp, math::ErfcOp,
             math::ExpM1Op, math::Log1pOp>(op);
}

} // namespace

void expandMath(ModuleOp module, bool inlineFunctions) {
  module.walk(computeInF32);
  if (inlineFunctions)
    module.walk(keepSubnormals);

  RewritePatternSet expansions(module.getContext());
  arith::populateCeilFloorDivExpandOpsPatterns(expansions);
  arith::populateExpandBFloat16Patterns(expansions);
  populateFloat8Expansions(expansions);
  populateMathAlgebraicSimplificationPatterns(expansions);
  expansions.add<PowerToRoots>(module.getContext());
  // These three are accurate to a few ulp everywhere. Upstream's sine and logarithm are not.
  if (inlineFunctions)
    populateMathPolynomialApproximationPatterns(expansions, [](StringRef name) {
      return name == "math.exp" || name == "math.tanh" || name == "math.erf";
    });
  (void)applyPatternsGreedily(module, std::move(expansions));

  SmallVector<Operation *> calls;
  module.walk([&](Operation *op) {
    if (needsLibm(op))
      calls.push_back(op);
  });
  if (calls.empty())
    return;
  RewritePatternSet toLibm(module.getContext());
  populateMathToLibmConversionPatterns(toLibm);
  // Their users must stay as they are: upstream would call an `rsqrtf` that no library has.
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
  (void)applyOpPatternsGreedily(calls, std::move(toLibm), config);
}

} // namespace mlir::flash
