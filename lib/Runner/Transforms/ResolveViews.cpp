#include "LoopNest.h"
#include "Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_RESOLVEVIEWS
#include "Passes.h.inc"

namespace {

/// Upstream's pattern derives sizes by division, and crashes if an axis has two dynamic parts.
void resolveDynamicExpansion(memref::ExpandShapeOp op) {
  const MemRefType type = op.getResultType();
  if (type.hasStaticShape())
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto source = memref::ExtractStridedMetadataOp::create(builder, op.getSrc());
  const SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  const auto [knownStrides, knownOffset] = type.getStridesAndOffset();

  // The cast's operands must be static exactly where its type is.
  const auto asInType = [&](int64_t known, OpFoldResult computed) -> OpFoldResult {
    if (ShapedType::isStatic(known))
      return builder.getIndexAttr(known);
    return getValueOrCreateConstantIndexOp(builder, op.getLoc(), computed);
  };
  SmallVector<OpFoldResult> strides(type.getRank());
  for (auto [group, first] :
       llvm::zip_equal(op.getReassociationIndices(), source.getConstifiedMixedStrides())) {
    OpFoldResult stride = first;
    for (const int64_t axis : llvm::reverse(group)) {
      strides[axis] = asInType(knownStrides[axis], stride);
      stride = multiply(builder, stride, sizes[axis]);
    }
  }
  op->replaceAllUsesWith(
      memref::ReinterpretCastOp::create(builder, type, source.getBaseBuffer(),
                                        asInType(knownOffset, source.getOffset()), sizes, strides));
  op.erase();
}

struct ResolveViewsPass : impl::ResolveViewsBase<ResolveViewsPass> {
  void runOnOperation() override {
    getOperation().walk(resolveDynamicExpansion);
    RewritePatternSet patterns(&getContext());
    memref::populateExpandStridedMetadataPatterns(patterns);
    (void)applyPatternsGreedily(getOperation(), std::move(patterns));
  }
};

} // namespace
} // namespace mlir::flash::runner
