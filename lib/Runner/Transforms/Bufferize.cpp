#include "Passes.h"

#include "flash/Dialect/Marks.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_BUFFERIZE
#include "Passes.h.inc"

namespace {

/// Whether `op` calls a view contiguous although only its dynamic strides could say so. Upstream
/// takes any dynamic stride to equal any other.
bool hidesGaps(memref::CastOp op) {
  auto from = dyn_cast<MemRefType>(op.getSource().getType());
  auto to = dyn_cast<MemRefType>(op.getType());
  return from && to && to.getLayout().isIdentity() && !from.getLayout().isIdentity() &&
         from.isStrided() && llvm::any_of(from.getStridesAndOffset().first, ShapedType::isDynamic);
}

void copyInsteadOfCast(memref::CastOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  const auto type = cast<MemRefType>(op.getType());
  SmallVector<Value> sizes;
  for (const int64_t axis : llvm::seq(type.getRank()))
    if (type.isDynamicDim(axis))
      sizes.push_back(memref::DimOp::create(builder, op.getSource(), axis));
  const Value copy = memref::AllocOp::create(builder, type, sizes, builder.getI64IntegerAttr(64));
  memref::CopyOp::create(builder, op.getSource(), copy);
  op.replaceAllUsesWith(copy);
  op.erase();
}

struct BufferizePass : impl::BufferizeBase<BufferizePass> {
  static OpPassManager buildUpstream() {
    bufferization::OneShotBufferizePassOptions options;
    options.allowReturnAllocsFromLoops = true;
    options.bufferizeFunctionBoundaries = true;
    options.functionBoundaryTypeConversion = bufferization::LayoutMapOption::IdentityLayoutMap;
    OpPassManager pm(ModuleOp::getOperationName());
    pm.addPass(bufferization::createOneShotBufferizePass(options));
    return pm;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    buildUpstream().getDependentDialects(registry);
  }

  void runOnOperation() override {
    // The graph's own casts are promises, and it may write through them.
    getOperation().walk(
        [&](memref::CastOp op) { op->setAttr(kPromisedAttrName, UnitAttr::get(&getContext())); });
    if (OpPassManager pm = buildUpstream(); failed(runPipeline(pm, getOperation())))
      return signalPassFailure();
    getOperation().walk([&](memref::CastOp op) {
      if (!op->removeAttr(kPromisedAttrName) && hidesGaps(op))
        copyInsteadOfCast(op);
    });
  }
};

} // namespace
} // namespace mlir::flash::runner
