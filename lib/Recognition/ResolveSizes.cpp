// With dynamic shapes, the scores live on as long as something asks for their size.
//
// Upstream's patterns for this follow each tensor.dim back on its own, along the residual stream to
// the first layer, which is quadratic in the depth. Going backwards instead asks each op once.
#include "Match.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"

namespace mlir::flash {

/// The size of an axis of `result`, from the operands of its op.
static FailureOr<OpFoldResult> sizeFromOperands(OpBuilder &builder, OpResult result, int64_t axis) {
  Operation *op = result.getOwner();
  Value sameShape;
  if (isa<tensor::CastOp>(op))
    sameShape = op->getOperand(0);
  else if (auto styled = dyn_cast<DestinationStyleOpInterface>(op);
           styled && isa<linalg::LinalgDialect>(op->getDialect()))
    sameShape = styled.getTiedOpOperand(result)->get();
  if (sameShape)
    return OpFoldResult(builder.createOrFold<tensor::DimOp>(op->getLoc(), sameShape, axis));
  return reifyDimOfResult(builder, op, result.getResultNumber(), axis);
}

void resolveSizes(Block &block) {
  const SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(block));
  for (Operation *op : llvm::reverse(ops)) {
    OpBuilder builder(op);
    for (OpResult result : op->getResults()) {
      auto type = dyn_cast<RankedTensorType>(result.getType());
      llvm::SmallDenseMap<int64_t, Value> sizes;
      for (Operation *user : result.getUsers()) {
        auto dim = dyn_cast<tensor::DimOp>(user);
        const int64_t axis = dim && type ? dim.getConstantIndex().value_or(-1) : -1;
        if (axis < 0 || axis >= type.getRank() || !type.isDynamicDim(axis) || dim.use_empty())
          continue;
        if (!sizes.contains(axis))
          if (const auto size = sizeFromOperands(builder, result, axis); succeeded(size))
            sizes[axis] = getValueOrCreateConstantIndexOp(builder, op->getLoc(), *size);
        if (Value size = sizes.lookup(axis))
          dim.replaceAllUsesWith(size);
      }
    }
  }
}

} // namespace mlir::flash
