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
  AttentionOperands &operands = call.operands;
  AttentionOptions &options = call.options;
  if (!options.scale && !operands.runtimeScale)
    options.scale = 1 / std::sqrt(static_cast<double>(from.keyWidth));

  auto pad = [&](Value &tensor, Layout layout, int64_t extra) {
    if (!tensor || extra == 0)
      return;
    const SmallVector<OpFoldResult> low(layout.getRank(), emit.getIndexAttr(0));
    SmallVector<OpFoldResult> high = low;
    high[layout.width] = emit.getIndexAttr(extra);
    tensor = tensor::PadOp::create(emit, Type(), tensor, low, high,
                                   emit.zero(getElementTypeOrSelf(tensor)));
  };
  const Layouts &layouts = options.layouts;
  const int64_t keyExtra = to.keyWidth - from.keyWidth,
                valueExtra = to.valueWidth - from.valueWidth;
  pad(operands.query, layouts.query, keyExtra);
  pad(operands.key, layouts.key, keyExtra);
  pad(operands.value, layouts.value, valueExtra);
  pad(operands.outputDestination, layouts.result, valueExtra);
  if (call.gradients) {
    pad(call.gradients->output, layouts.result, valueExtra);
    pad(call.gradients->gradOutput, layouts.result, valueExtra);
    pad(call.gradients->queryDestination, layouts.query, keyExtra);
    pad(call.gradients->keyDestination, layouts.key, keyExtra);
    pad(call.gradients->valueDestination, layouts.value, valueExtra);
  }
  SmallVector<Value> results(call.rebuild(emit)->getResults());

  auto cut = [&](Value &tensor, Layout layout, int64_t width) {
    if (cast<ShapedType>(tensor.getType()).getDimSize(layout.width) == width)
      return;
    SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, op->getLoc(), tensor);
    sizes[layout.width] = emit.getIndexAttr(width);
    const SmallVector<OpFoldResult> zeros(sizes.size(), emit.getIndexAttr(0));
    const SmallVector<OpFoldResult> ones(sizes.size(), emit.getIndexAttr(1));
    tensor = tensor::ExtractSliceOp::create(emit, tensor, zeros, sizes, ones);
  };
  if (call.gradients) {
    cut(results[0], layouts.query, from.keyWidth);
    cut(results[1], layouts.key, from.keyWidth);
    cut(results[2], layouts.value, from.valueWidth);
  } else {
    cut(results[0], layouts.result, from.valueWidth);
  }
  for (auto [result, type] : llvm::zip_equal(results, op->getResultTypes()))
    if (result.getType() != type)
      result = tensor::CastOp::create(emit, type, result);
  rewriter.replaceOp(op, results);
}
