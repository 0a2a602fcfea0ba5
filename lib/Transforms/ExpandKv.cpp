// --flash-expand-kv.
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"
#include "flash/Dialect/ProblemKind.h"
#include "flash/Transforms/Passes.h"

namespace mlir::flash {
#define GEN_PASS_DEF_EXPANDKVPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

//   attention(q, k, v)   =>   attention(q, repeat_kv(k), repeat_kv(v))
//
// The gradients of the repeats are summed.
LogicalResult flash::expandKv(RewriterBase &rewriter, Operation *op) {
  const AttentionCall call(op);
  const int64_t heads = call.shape.getStaticSize(Extent::QueryHeads);
  const int64_t keyHeads = call.shape.getStaticSize(Extent::KeyHeads);
  if (call.hasBufferSemantics() || !ShapedType::isStaticShape({heads, keyHeads}) || heads == 0)
    return failure();
  if (heads == keyHeads)
    return success();
  if (call.gradients && (call.gradients->keyDestination || call.gradients->valueDestination))
    return failure();
  const Layouts &layouts = call.options.layouts;
  for (auto [index, layout] : {std::pair(1, layouts.key), std::pair(2, layouts.value)}) {
    Emitter emit(rewriter, op);
    const Value grouped = op->getOperand(index);
    const Value repeated = RepeatKvOp::create(emit, grouped, layout.head, heads / keyHeads);
    rewriter.modifyOpInPlace(op, [&] { op->setOperand(index, repeated); });
    if (!call.gradients)
      continue;
    Value gradient = op->getResult(index);
    const auto uses = llvm::to_vector(llvm::make_pointer_range(gradient.getUses()));
    rewriter.modifyOpInPlace(op, [&] { gradient.setType(repeated.getType()); });
    emit.setInsertionPointAfter(op);
    const Value sum = emit.sumRuns(gradient, layout.head, emit.index(heads / keyHeads),
                                   tensor::getMixedSizes(emit, op->getLoc(), grouped));
    for (OpOperand *use : uses)
      rewriter.modifyOpInPlace(use->getOwner(), [&] { use->set(sum); });
  }
  return success();
}

namespace {

struct ExpandKvPass : flash::impl::ExpandKvPassBase<ExpandKvPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *op : findAttentionCalls(getOperation()))
      if (getProblemKind(op).features.contains(flashrt::Feature::GroupedHeads) &&
          failed(expandKv(rewriter, op)))
        emitRemark(op->getLoc(), "key heads are expanded only on tensors with static head counts")
            << (isa<AttentionGradOp>(op) ? ", and with no destination for their gradients" : "");
  }
};

} // namespace
