// Upstream's element-wise fusion, under a cost model.
#include "Bodies.h"
#include "Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_FUSEELEMENTWISE
#include "Passes.h.inc"

namespace {

/// Each fusion copies both bodies, so without bounds a long chain would take quadratic time.
constexpr size_t kMaxFusedOps = 96;
constexpr size_t kMaxFusedOperands = 24;

/// So few simple ops are quicker to repeat than their result is to store and load.
constexpr int kMaxRepeatedOps = 3;

bool isCheapToRepeat(linalg::GenericOp op) {
  int steps = 0;
  for (Operation &step : op.getBody()->without_terminator()) {
    if (isa<linalg::IndexOp, arith::IndexCastOp>(step))
      continue;
    if (!isa<arith::ArithDialect>(step.getDialect()) ||
        isa<arith::DivFOp, arith::RemFOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp,
            arith::RemUIOp, arith::FloorDivSIOp>(step))
      return false;
    ++steps;
  }
  const auto isFullSize = [&](OpOperand *input) { return !isReread(op, *input); };
  return steps <= kMaxRepeatedOps && llvm::count_if(op.getDpsInputOperands(), isFullSize) <= 1;
}

bool isFreeToFuse(OpOperand *use) {
  auto producer = use->get().getDefiningOp<linalg::GenericOp>();
  return producer && isCopy(producer);
}

bool isWorthFusing(OpOperand *use) {
  auto producer = use->get().getDefiningOp<linalg::GenericOp>();
  auto consumer = dyn_cast<linalg::GenericOp>(use->getOwner());
  if (!producer || !consumer)
    return false;
  if (isCopy(producer))
    return true;
  // A producer that asserts could not be erased afterwards.
  if (isProduct(consumer) || !isMemoryEffectFree(producer) || producer->getNumResults() != 1 ||
      producer->getBlock() != consumer->getBlock())
    return false;
  if (producer.getBody()->getOperations().size() + consumer.getBody()->getOperations().size() >
          kMaxFusedOps ||
      producer->getNumOperands() + consumer->getNumOperands() > kMaxFusedOperands)
    return false;
  return (producer->hasOneUse() && !isReread(consumer, *use)) || isCheapToRepeat(producer);
}

/// add(product(a, b, start = 0), broadcast(bias))  ->  product(a, b, start = broadcast(bias))
struct StartProductFromBias : OpRewritePattern<linalg::GenericOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(linalg::GenericOp add, PatternRewriter &rewriter) const override {
    Block &body = *add.getBody();
    auto sum = dyn_cast<arith::AddFOp>(body.front());
    if (!sum || add.getNumDpsInputs() != 2 || add->getNumResults() != 1 ||
        !llvm::hasNItems(body, 2) || body.back().getOperand(0) != sum ||
        !llvm::is_contained(sum->getOperands(), body.getArgument(0)) ||
        !llvm::is_contained(sum->getOperands(), body.getArgument(1)) ||
        !add.getIndexingMapsArray().back().isIdentity())
      return rewriter.notifyMatchFailure(add, "not a plain addition");

    for (int side : {0, 1}) {
      OpOperand &term = add->getOpOperand(side);
      OpOperand &bias = add->getOpOperand(1 - side);
      auto product = term.get().getDefiningOp<linalg::GenericOp>();
      // In a shorter type the product is rounded before the bias is added, and that is kept.
      if (!product || !isProduct(product) || !product->hasOneUse() || !sum.getType().isF32() ||
          product->getBlock() != add->getBlock() ||
          !isZeroFill(product.getOutputs()[0].getDefiningOp()) ||
          term.get().getType() != add.getType(0) || !readsInOrder(add, term) ||
          !isReread(add, bias))
        continue;

      auto start = linalg::GenericOp::create(
          rewriter, add.getLoc(), add.getResultTypes(), bias.get(), product.getOutputs(),
          ArrayRef{add.getMatchingIndexingMap(&bias), add.getIndexingMapsArray().back()},
          add.getIteratorTypesArray(), [](OpBuilder &builder, Location loc, ValueRange elements) {
            linalg::YieldOp::create(builder, loc, elements[0]);
          });
      Operation *biased = rewriter.clone(*product);
      biased->setOperand(2, start.getResult(0));
      rewriter.replaceOp(add, biased);
      return success();
    }
    return rewriter.notifyMatchFailure(add, "adds no broadcast to a product");
  }

  /// Whether the map is the identity, but for zeros on axes of size one.
  static bool readsInOrder(linalg::GenericOp op, OpOperand &operand) {
    for (auto [axis, index] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
      if (index != getAffineDimExpr(axis, op.getContext()) && op.getShape(&operand)[axis] != 1)
        return false;
    return true;
  }
};

void generalizeNamedOps(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  module.walk([&](linalg::SoftmaxOp op) {
    rewriter.setInsertionPoint(op);
    if (auto parts = op.decomposeOperation(rewriter); succeeded(parts))
      rewriter.replaceOp(op, *parts);
  });
  module.walk([&](linalg::LinalgOp op) {
    rewriter.setInsertionPoint(op);
    if (!isa<linalg::GenericOp, linalg::FillOp>(op))
      (void)linalg::generalizeNamedOp(rewriter, op);
  });
}

/// A concatenation becomes one insertion for each operand, and those fit whatever the other axes
/// are, leaving elements unwritten. So the sizes are compared while the op is still whole.
void assertSizesAgree(tensor::ConcatOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  for (int64_t axis = 0; axis < op.getRank(); ++axis) {
    const auto isDynamic = [&](Type type) { return cast<ShapedType>(type).isDynamicDim(axis); };
    if (axis == static_cast<int64_t>(op.getDim()) ||
        llvm::none_of(op->getOperandTypes(), isDynamic))
      continue;
    const Value first = builder.createOrFold<tensor::DimOp>(op.getInputs().front(), axis);
    for (const Value input : op.getInputs().drop_front()) {
      const Value size = builder.createOrFold<tensor::DimOp>(input, axis);
      cf::AssertOp::create(
          builder, builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, first, size),
          "shapes do not agree: the operands of a tensor.concat differ in axis " +
              std::to_string(axis));
    }
  }
}

struct FuseElementwisePass : impl::FuseElementwiseBase<FuseElementwisePass> {
  LogicalResult initialize(MLIRContext *context) override {
    const auto fusion = [&](const linalg::ControlFusionFn &control) {
      RewritePatternSet patterns(context);
      linalg::populateElementwiseOpsFusionPatterns(patterns, control);
      linalg::GenericOp::getCanonicalizationPatterns(patterns, context);
      tensor::populateFoldTensorEmptyPatterns(patterns);
      tensor::DimOp::getCanonicalizationPatterns(patterns, context);
      memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
      return patterns;
    };
    // Biases are found once broadcasts are gone, and before the additions merge with what follows.
    RewritePatternSet first = fusion(isFreeToFuse);
    first.add<StartProductFromBias>(context);
    tensor::populateDecomposeTensorConcatPatterns(first);
    phases = {std::move(first), fusion(isWorthFusing)};
    return success();
  }

  void runOnOperation() override {
    generalizeNamedOps(getOperation());
    getOperation().walk(assertSizesAgree);
    for (const FrozenRewritePatternSet &patterns : phases)
      (void)applyPatternsGreedily(getOperation(), patterns,
                                  GreedyRewriteConfig().setUseTopDownTraversal());
  }

  SmallVector<FrozenRewritePatternSet, 2> phases;
};

} // namespace
} // namespace mlir::flash::runner
