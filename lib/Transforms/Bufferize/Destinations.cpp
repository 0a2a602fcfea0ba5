// --flash-add-destinations.
#include "Destinations.h"

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"
#include "flash/Dialect/Marks.h"
#include "flash/Transforms/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash {
#define GEN_PASS_DEF_ADDDESTINATIONSPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

OpOperand *flash::getDestination(OpResult result) {
  if (auto gradient = dyn_cast<AttentionGradOp>(result.getOwner());
      gradient && !getResultRow(result))
    return &gradient.getCaptureSumsMutable()[result.getResultNumber() -
                                             getTableResults(gradient).size()];
  if (auto attention = dyn_cast<AttentionCallOpInterface>(result.getOwner()))
    return attention.findOperand(*getResultRow(result));
  if (auto append = dyn_cast<CacheAppendOp>(result.getOwner()))
    return append.getPools()[result.getResultNumber()];
  return nullptr;
}

bool flash::isPartlyWritten(OpResult result) {
  if (!getResultRow(result))
    return true;
  const AttentionShape shape(result.getOwner());
  const View &view = shape.getResultView(result);
  return llvm::any_of(view.axes, [&](const View::Axis &axis) {
    if (axis.extent == Extent::QueryTokens || axis.extent == Extent::KeyTokens)
      return !result.getOwner()->hasAttr(kOwnsAllRowsAttrName);
    return view.mayBroadcast && !view.broadcasts(axis) && !shape.getSource(axis.extent).first;
  });
}

/// A tensor.empty has no contents to keep, so it is cleared as if there were no destination.
static bool needsDestination(OpResult result) {
  const OpOperand *destination = getDestination(result);
  return !destination ||
         (destination->get().getDefiningOp<tensor::EmptyOp>() && isPartlyWritten(result));
}

void flash::addDestinations(RewriterBase &rewriter, Operation *op, bool allocate) {
  Emitter emit(rewriter, op);
  AttentionCall call(op);
  rewriter.setInsertionPoint(op);
  for (OpResult result : llvm::make_filter_range(getTableResults(op), needsDestination)) {
    const View &view = call.shape.getResultView(result);
    Value &destination = call[view];
    destination = emit.emptyLike(result);
    auto empty = destination.getDefiningOp<tensor::EmptyOp>();
    if (allocate)
      destination = rewriter.replaceOpWithNewOp<bufferization::AllocTensorOp>(
          empty, empty.getType(), empty.getDynamicSizes());
    if (isPartlyWritten(result)) {
      const Value blank = emit.convert(emit.f32(view.getBlank()), getElementTypeOrSelf(result));
      destination = linalg::FillOp::create(emit, blank, destination).getResult(0);
    }
  }
  rewriter.replaceOp(op, call.rebuild(emit));
}

namespace {

struct AddDestinationsPass : flash::impl::AddDestinationsPassBase<AddDestinationsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *op : findAttentionCalls(getOperation()))
      if (llvm::any_of(getTableResults(op), needsDestination))
        addDestinations(rewriter, op, /*allocate=*/false);
  }
};

} // namespace
