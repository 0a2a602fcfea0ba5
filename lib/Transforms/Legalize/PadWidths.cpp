#include "Rewrites.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/RunTimeChecks.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flash;
using flashrt::ProblemKind;

// Padding a cache would copy all of it in each step.
bool flash::canPadWidths(Operation *op) {
  const AttentionCall call(op);
  return !call.hasBufferSemantics() && !isa<PagedAttentionOp>(op) &&
         ShapedType::isStaticShape({call.shape.getStaticSize(Extent::KeyWidth),
                                    call.shape.getStaticSize(Extent::ValueWidth)});
}

//   attention(q, k, v)   =>   slice(attention(pad(q), pad(k), pad(v), scale of the old width))
//
// Zeros add nothing to a dot product, and those of the values only add columns to the output.
void flash::padWidths(RewriterBase &rewriter, Operation *op, const ProblemKind &from,
                      const ProblemKind &to) {
  Emitter emit(rewriter, op);
  emitSizeChecks(emit, op);
  AttentionCall call(op);
  if (!call.options.scale && !call.operands.runtimeScale)
    call.options.scale = 1 / std::sqrt(static_cast<double>(from.keyWidth));

  // The axis of a view that grows, and by how much.
  const auto findGrowth = [&](const View &view) -> std::pair<int, int64_t> {
    if (const View::Axis *axis = view.findAxis(Extent::KeyWidth))
      return {axis->dim, to.keyWidth - from.keyWidth};
    if (const View::Axis *axis = view.findAxis(Extent::ValueWidth))
      return {axis->dim, to.valueWidth - from.valueWidth};
    return {0, 0};
  };
  call.forEachOperand([&](const View &view, Value &tensor) {
    const auto [dim, extra] = findGrowth(view);
    if (extra == 0)
      return;
    const SmallVector<OpFoldResult> low(view.getType().getRank(), emit.getIndexAttr(0));
    SmallVector<OpFoldResult> high = low;
    high[dim] = emit.getIndexAttr(extra);
    tensor = tensor::PadOp::create(emit, Type(), tensor, low, high,
                                   emit.zero(getElementTypeOrSelf(tensor)));
  });

  SmallVector<Value> results(call.rebuild(emit)->getResults());
  for (auto [old, result] : llvm::zip(getTableResults(op), results)) {
    if (const auto [dim, extra] = findGrowth(call.shape.getResultView(old)); extra != 0) {
      SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, op->getLoc(), result);
      sizes[dim] = getAsOpFoldResult(emit.sub(emit.index(sizes[dim]), emit.index(extra)));
      const SmallVector<OpFoldResult> zeros(sizes.size(), emit.getIndexAttr(0));
      const SmallVector<OpFoldResult> ones(sizes.size(), emit.getIndexAttr(1));
      result = tensor::ExtractSliceOp::create(emit, result, zeros, sizes, ones);
    }
    if (result.getType() != old.getType())
      result = tensor::CastOp::create(emit, old.getType(), result);
  }
  rewriter.replaceOp(op, results);
}
