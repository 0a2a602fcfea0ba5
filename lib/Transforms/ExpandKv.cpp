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
  AttentionCall call(op);
  const int64_t heads = call.shape.getStaticSize(Extent::QueryHeads);
  const int64_t keyHeads = call.shape.getStaticSize(Extent::KeyHeads);
  if (call.hasBufferSemantics() || !ShapedType::isStaticShape({heads, keyHeads}) || heads == 0)
    return failure();
  if (heads == keyHeads)
    return success();
  auto grouped = llvm::make_filter_range(call.shape.getViews(), [](const View &view) {
    return view.findAxis(Extent::KeyHeads) != nullptr;
  });
  if (llvm::any_of(grouped, [&](const View &view) { return view.isResult && call[view]; }))
    return failure();

  // Inputs come before their gradients.
  auto attention = cast<AttentionCallOpInterface>(op);
  for (const View &view : grouped) {
    Emitter emit(rewriter, op);
    const int64_t dim = view.findAxis(Extent::KeyHeads)->dim;
    if (!view.isResult) {
      const Value repeated = RepeatKvOp::create(emit, view.value, dim, heads / keyHeads);
      rewriter.modifyOpInPlace(op, [&] { attention.findOperand(*view.row)->set(repeated); });
      continue;
    }
    const OperandRow &primal = flashrt::operand::primalOf(*view.row);
    Value gradient = view.value;
    const auto uses = llvm::to_vector(llvm::make_pointer_range(gradient.getUses()));
    rewriter.modifyOpInPlace(
        op, [&] { gradient.setType(attention.findOperand(primal)->get().getType()); });
    emit.setInsertionPointAfter(op);
    const SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(emit, op->getLoc(), call.shape.find(primal)->value);
    const Value sum = emit.sumRuns(gradient, dim, emit.index(heads / keyHeads), sizes);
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
