#include "Bodies.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace mlir::flash::runner {

static Value yielded(linalg::LinalgOp op) { return op.getBlock()->getTerminator()->getOperand(0); }

static Value beforeWidening(Value value) {
  auto widen = value.getDefiningOp<arith::ExtFOp>();
  return widen ? widen.getIn() : value;
}

bool isCopy(linalg::LinalgOp op) {
  return op.getNumDpsInputs() == 1 && op.getNumDpsInits() == 1 && op.getNumReductionLoops() == 0 &&
         llvm::hasSingleElement(*op.getBlock()) && yielded(op) == op.getBlock()->getArgument(0) &&
         op.getIndexingMapsArray().back().isPermutation();
}

bool isReread(linalg::LinalgOp op, OpOperand &operand) {
  const AffineMap map = op.getMatchingIndexingMap(&operand);
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges()))
    if (size != 1 && !map.isFunctionOfDim(loop))
      return true;
  return false;
}

bool isProduct(linalg::LinalgOp op) {
  if (op.getNumDpsInputs() != 2 || op.getNumDpsInits() != 1 || op.getNumReductionLoops() == 0)
    return false;
  for (Type type : op->getOperandTypes())
    if (!isa<ShapedType>(type) ||
        !isa<Float32Type, Float16Type, BFloat16Type>(getElementTypeOrSelf(type)))
      return false;

  Block &body = *op.getBlock();
  auto sum = yielded(op).getDefiningOp<arith::AddFOp>();
  if (!sum || !llvm::is_contained(sum->getOperands(), body.getArgument(2)) ||
      !llvm::all_of(body.without_terminator(), [](Operation &step) { return isPure(&step); }))
    return false;
  const Value term = sum.getLhs() == body.getArgument(2) ? sum.getRhs() : sum.getLhs();
  auto multiply = term.getDefiningOp<arith::MulFOp>();
  if (!multiply)
    return false;
  const Value factors[] = {beforeWidening(multiply.getLhs()), beforeWidening(multiply.getRhs())};
  if (!llvm::is_contained(factors, body.getArgument(0)) ||
      !llvm::is_contained(factors, body.getArgument(1)))
    return false;

  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!llvm::all_of(maps, isLinear) || !maps[2].isProjectedPermutation(/*allowZeroInResults=*/true))
    return false;
  const SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  bool reused = false;
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    const bool inResult = maps[2].isFunctionOfDim(loop);
    if (inResult != (kind == utils::IteratorType::parallel))
      return false;
    reused |= inResult && sizes[loop] != 1 &&
              maps[0].isFunctionOfDim(loop) != maps[1].isFunctionOfDim(loop);
  }
  return reused;
}

bool isZeroFill(Operation *op) {
  auto fill = dyn_cast_or_null<linalg::FillOp>(op);
  return fill && matchPattern(fill.value(), m_PosZeroFloat());
}

bool isLinear(AffineMap map) {
  bool linear = map.getNumSymbols() == 0;
  for (AffineExpr result : map.getResults())
    result.walk([&](AffineExpr part) {
      if (isa<AffineBinaryOpExpr>(part))
        linear &= part.getKind() == AffineExprKind::Add || part.getKind() == AffineExprKind::Mul;
    });
  return linear;
}

} // namespace mlir::flash::runner
