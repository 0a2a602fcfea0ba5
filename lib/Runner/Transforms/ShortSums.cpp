// out += a * b   ->   wide = extf(out); wide += extf(a) * extf(b); out = truncf(wide)
//
// Plain sums are widened too, since a product with a splat of ones folds to one.
#include "ShortSums.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::flash::runner {

/// The addition that alone takes the destination's old element to its new one, if it is short.
static arith::AddFOp findShortSum(linalg::LinalgOp op, OpOperand &destination) {
  if (op.getNumReductionLoops() == 0)
    return {};
  const BlockArgument total = op.getMatchingBlockArgument(&destination);
  auto sum = op.getMatchingYieldValue(&destination)->get().getDefiningOp<arith::AddFOp>();
  const bool found = sum && isa<Float16Type, BFloat16Type>(sum.getType()) && sum->hasOneUse() &&
                     total.hasOneUse() && *total.user_begin() == sum;
  return found ? sum : arith::AddFOp();
}

/// Copies between buffers of one shape and different float types.
template <typename Conversion>
static void convert(ImplicitLocOpBuilder &builder, Value from, Value to) {
  const auto type = cast<MemRefType>(to.getType());
  const AffineMap map = builder.getMultiDimIdentityMap(type.getRank());
  const SmallVector<utils::IteratorType> loops(type.getRank(), utils::IteratorType::parallel);
  linalg::GenericOp::create(builder, TypeRange(), from, to, ArrayRef{map, map}, loops,
                            [&](OpBuilder &inner, Location loc, ValueRange elements) {
                              const Value element = Conversion::create(
                                  inner, loc, type.getElementType(), elements[0]);
                              linalg::YieldOp::create(inner, loc, element);
                            });
}

static void widen(linalg::LinalgOp op, OpOperand &destination, arith::AddFOp sum) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  const Type f32 = builder.getF32Type();
  const Value narrow = destination.get();
  const Value wide =
      memref::AllocOp::create(builder, memref::getMixedSizes(builder, op.getLoc(), narrow), f32);
  convert<arith::ExtFOp>(builder, narrow, wide);
  builder.setInsertionPointAfter(op);
  convert<arith::TruncFOp>(builder, wide, narrow);
  memref::DeallocOp::create(builder, wide);
  destination.set(wide);

  builder.setInsertionPoint(sum);
  const auto extend = [&](Value value) { return arith::ExtFOp::create(builder, f32, value); };
  BlockArgument total = op.getMatchingBlockArgument(&destination);
  OpOperand &term = sum->getOpOperand(sum.getLhs() == total ? 1 : 0);
  if (auto product = term.get().getDefiningOp<arith::MulFOp>()) {
    const Value left = extend(product.getLhs());
    term.set(arith::MulFOp::create(builder, left, extend(product.getRhs())));
  } else {
    term.set(extend(term.get()));
  }
  total.setType(f32);
  sum.getResult().setType(f32);
}

void widenShortSums(linalg::LinalgOp op) {
  const auto isShortSum = [&](OpOperand &destination) { return findShortSum(op, destination); };
  if (llvm::none_of(op.getDpsInitsMutable(), isShortSum))
    return;
  // The body of a named op follows from its types, and must not be changed.
  IRRewriter rewriter(op);
  if (auto generic = linalg::generalizeNamedOp(rewriter, op); succeeded(generic))
    op = *generic;
  for (OpOperand &destination : op.getDpsInitsMutable())
    if (auto sum = findShortSum(op, destination))
      widen(op, destination, sum);
}

} // namespace mlir::flash::runner
