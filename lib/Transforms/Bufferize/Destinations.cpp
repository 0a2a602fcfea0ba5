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
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash {
#define GEN_PASS_DEF_ADDDESTINATIONSPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

OpOperand *flash::getDestination(OpResult result) {
  auto choose = [](unsigned index, ArrayRef<MutableOperandRange> destinations) {
    return destinations[index].empty() ? nullptr : &destinations[index][0];
  };
  const unsigned number = result.getResultNumber();
  return llvm::TypeSwitch<Operation *, OpOperand *>(result.getOwner())
      .Case<AttentionOp, VarlenAttentionOp, PagedAttentionOp>([&](auto op) {
        return choose(number, {op.getOutputDestinationMutable(), op.getLseDestinationMutable(),
                               op.getProbabilitiesDestinationMutable()});
      })
      .Case([&](AttentionGradOp op) {
        return choose(op.getGradSinks() == result ? 4 : number,
                      {op.getQueryDestinationMutable(), op.getKeyDestinationMutable(),
                       op.getValueDestinationMutable(), op.getBiasDestinationMutable(),
                       op.getSinksDestinationMutable()});
      })
      .Case([](CacheAppendOp op) { return &op.getCacheMutable(); })
      .Default(nullptr);
}

bool flash::isPartlyWritten(OpResult result) {
  const AttentionShape shape(result.getOwner());
  const auto results = llvm::to_vector(llvm::make_pointer_range(
      llvm::make_filter_range(shape.getViews(), [](const View &view) { return view.isResult; })));
  const View &view = *results[result.getResultNumber()];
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
  auto provide = [&](Value &destination, Value result, bool isLse = false) {
    if (!result || !needsDestination(cast<OpResult>(result)))
      return;
    destination = emit.emptyLike(cast<OpResult>(result));
    auto empty = destination.getDefiningOp<tensor::EmptyOp>();
    if (allocate)
      destination = rewriter.replaceOpWithNewOp<bufferization::AllocTensorOp>(
          empty, empty.getType(), empty.getDynamicSizes());
    if (!isPartlyWritten(cast<OpResult>(result)))
      return;
    const Value nothing = isLse ? emit.minusInfinity() : emit.zero(getElementTypeOrSelf(result));
    destination = linalg::FillOp::create(emit, nothing, destination).getResult(0);
  };
  rewriter.setInsertionPoint(op);
  if (auto gradient = dyn_cast<AttentionGradOp>(op)) {
    provide(call.gradients->queryDestination, op->getResult(0));
    provide(call.gradients->keyDestination, op->getResult(1));
    provide(call.gradients->valueDestination, op->getResult(2));
    provide(call.gradients->biasDestination, gradient.getGradBias());
    provide(call.gradients->sinksDestination, gradient.getGradSinks());
  } else {
    auto forward = cast<AttentionOpInterface>(op);
    provide(call.operands.outputDestination, forward.getOutput());
    provide(call.operands.lseDestination, forward.getLse(), /*isLse=*/true);
    provide(call.operands.probabilitiesDestination, forward.getProbabilities());
  }
  rewriter.replaceOp(op, call.rebuild(emit));
}

namespace {

struct AddDestinationsPass : flash::impl::AddDestinationsPassBase<AddDestinationsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *op : findAttentionCalls(getOperation()))
      if (llvm::any_of(op->getOpResults(), needsDestination))
        addDestinations(rewriter, op, /*allocate=*/false);
  }
};

} // namespace
