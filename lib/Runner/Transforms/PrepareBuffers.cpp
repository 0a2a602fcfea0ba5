#include "Bodies.h"
#include "Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_PREPAREBUFFERS
#include "Passes.h.inc"

namespace {

void protectArguments(func::FuncOp function) {
  if (!function.isPublic())
    return;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (isa<TensorType>(type))
      function.setArgAttr(index, bufferization::BufferizationDialect::kWritableAttrName,
                          BoolAttr::get(function.getContext(), false));
}

/// A splat would otherwise become a global that holds every element.
void fillInsteadOfSplat(arith::ConstantOp constant) {
  auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
  auto type = dyn_cast<RankedTensorType>(constant.getType());
  if (!splat || !type || !type.getElementType().isIntOrIndexOrFloat())
    return;
  // The count of elements may overflow, so it is not taken.
  if (llvm::is_contained(type.getShape(), 0) || llvm::count(type.getShape(), 1) == type.getRank())
    return;
  OpBuilder builder(constant);
  const Location loc = constant.getLoc();
  const Value element = arith::ConstantOp::create(builder, loc, splat.getSplatValue<TypedAttr>());
  const Value empty = tensor::EmptyOp::create(builder, loc, type, ValueRange());
  constant->replaceAllUsesWith(linalg::FillOp::create(builder, loc, element, empty));
  constant.erase();
}

/// Whether `op` is quicker to repeat than its result is to copy: an empty, a fill or a broadcast.
bool isCheapToMake(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return isa<tensor::EmptyOp, linalg::FillOp>(op) ||
         (generic && isCopy(generic) && isReread(generic, op->getOpOperand(0)));
}

/// Gives `op` its own copy of each such tensor that it writes to.
void unshareDestinations(Operation *op) {
  auto writer = dyn_cast<DestinationStyleOpInterface>(op);
  if (!writer)
    return;
  for (OpOperand &destination : writer.getDpsInitsMutable()) {
    Operation *maker = destination.get().getDefiningOp();
    if (!maker || !isCheapToMake(maker) || maker->getBlock() != op->getBlock())
      continue;
    Operation *copy = OpBuilder(op).clone(*maker);
    destination.set(copy->getResult(0));
    if (maker->use_empty())
      maker->erase();
    unshareDestinations(copy);
  }
}

struct PrepareBuffersPass : impl::PrepareBuffersBase<PrepareBuffersPass> {
  using PrepareBuffersBase::PrepareBuffersBase;

  void runOnOperation() override {
    getOperation().walk(protectArguments);
    getOperation().walk(fillInsteadOfSplat);
    getOperation().walk([&](Operation *op) {
      if (!linalgOnly || isa<linalg::LinalgOp>(op))
        unshareDestinations(op);
    });
  }
};

} // namespace
} // namespace mlir::flash::runner
