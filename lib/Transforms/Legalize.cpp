// --flash-legalize and --flash-expand-kv.
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Transforms/Passes.h"
#include "flash/Transforms/ProblemKind.h"
#include "flash/Transforms/RunTimeChecks.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::flash {
#define GEN_PASS_DEF_EXPANDKVPASS
#define GEN_PASS_DEF_LEGALIZEPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;
using flashrt::Feature;
using flashrt::ProblemKind;

flashrt_dtype flash::getDtype(Type element) {
  if (isa<FloatType>(element))
    return element.isF32() ? FLASHRT_F32 : element.isF16() ? FLASHRT_F16 : FLASHRT_BF16;
  return element.isInteger(1) ? FLASHRT_BOOL : element.isInteger(32) ? FLASHRT_I32 : FLASHRT_I64;
}

ProblemKind flash::getProblemKind(Operation *op) {
  const AttentionCall call(op);
  const AttentionOperands &operands = call.operands;
  const AttentionOptions &options = call.options;
  const AttentionShape &shape = call.shape;
  const int64_t heads = shape.getStaticSize(Extent::QueryHeads);

  flashrt::Features features;
  auto needs = [&](Feature feature, const auto &condition) {
    features.insert(feature, static_cast<bool>(condition));
  };
  needs(Feature::GroupedHeads,
        ShapedType::isDynamic(heads) || heads != shape.getStaticSize(Extent::KeyHeads));
  needs(Feature::Causal, options.mask == Mask::Causal);
  needs(Feature::Window, options.windowLeft || options.windowRight);
  needs(Feature::Offsets, operands.offsets);
  needs(Feature::RuntimeScale, operands.runtimeScale);
  needs(Feature::Cap, options.cap);
  needs(Feature::Alibi, operands.slopes);
  needs(Feature::Bias, operands.bias);
  needs(Feature::Sinks, operands.sinks);
  needs(Feature::Padding, operands.queryValid || operands.keyValid);
  needs(Feature::Segments, operands.querySegments);
  needs(Feature::Mask, operands.booleanMask);
  needs(Feature::EmptyRowsMean, options.emptyRows == EmptyRows::Mean);
  needs(Feature::EmptyRowsFinite,
        options.emptyRows == EmptyRows::Fill || options.emptyRows == EmptyRows::Penalty);
  needs(Feature::Lse, options.returnsLse);
  needs(Feature::Packed, operands.queryStarts || operands.keyStarts);
  needs(Feature::Paged, operands.pageTable);
  needs(Feature::Dropout, options.dropout.value_or(0) > 0);
  needs(Feature::Probabilities, options.returnsProbabilities);
  needs(Feature::Backward, call.gradients);

  auto widthOf = [&](Extent extent) {
    const int64_t width = shape.getStaticSize(extent);
    return ShapedType::isDynamic(width) ? 1 : width;
  };
  return {getDtype(getElementTypeOrSelf(operands.query)), widthOf(Extent::KeyWidth),
          widthOf(Extent::ValueWidth), features};
}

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

/// Padding a cache would copy all of it in each step.
static bool canPadWidths(Operation *op) {
  const AttentionCall call(op);
  return !call.hasBufferSemantics() && !isa<PagedAttentionOp>(op) &&
         ShapedType::isStaticShape({call.shape.getStaticSize(Extent::KeyWidth),
                                    call.shape.getStaticSize(Extent::ValueWidth)});
}

//   attention(q, k, v)   =>   slice(attention(pad(q), pad(k), pad(v), scale of the old width))
//
// Zeros add nothing to a dot product, and those of the values only add columns to the output.
static void padWidths(RewriterBase &rewriter, Operation *op, const ProblemKind &from,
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

/// Rewrites add ops around their own, which a walk would stumble over.
static SmallVector<Operation *> findCalls(Operation *root) {
  SmallVector<Operation *> calls;
  root->walk([&](Operation *op) {
    if (isAttentionCall(op))
      calls.push_back(op);
  });
  return calls;
}

namespace {

struct ExpandKvPass : flash::impl::ExpandKvPassBase<ExpandKvPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *op : findCalls(getOperation()))
      if (getProblemKind(op).features.contains(Feature::GroupedHeads) &&
          failed(expandKv(rewriter, op)))
        emitRemark(op->getLoc(), "key heads are expanded only on tensors with static head counts")
            << (isa<AttentionGradOp>(op) ? ", and with no destination for their gradients" : "");
  }
};

class LegalizePass : public flash::impl::LegalizePassBase<LegalizePass> {
public:
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    auto refuse = [&](StringRef kind, StringRef name, ArrayRef<std::string_view> known) {
      return emitError(UnknownLoc::get(context))
             << "unknown " << kind << " '" << name << "'; choose from " << llvm::join(known, ", ");
    };
    const std::optional<flashrt::Target> parsed = flashrt::parseTarget(target.getValue());
    if (!parsed)
      return refuse("target", target, flashrt::targetNames);
    machine = *parsed;
    for (const std::string &name : withhold) {
      if (name != "kernels" && !flashrt::parseFeature(name)) {
        SmallVector<std::string_view> known = {"kernels"};
        llvm::append_range(known, flashrt::featureNames);
        return refuse("feature", name, known);
      }
    }
    return success();
  }

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *op : findCalls(getOperation())) {
      const std::string obstacle = fit(rewriter, op);
      if (obstacle.empty())
        continue;
      if (strict || op->getNumResults() == 0) {
        emitError(op->getLoc()) << op->getName() << " does not fit: " << obstacle;
        signalPassFailure();
        continue;
      }
      emitRemark(op->getLoc()) << op->getName() << " is decomposed: " << obstacle;
      if (failed(decompose(rewriter, op)))
        signalPassFailure();
    }
  }

private:
  /// Why no kernel takes the problem, even with its widths padded if `mayPad`; empty if one does.
  std::string findObstacle(const ProblemKind &kind, bool mayPad) const {
    for (const std::string &name : withhold) {
      if (name == "kernels")
        return "kernels are withheld";
      if (kind.features.contains(*flashrt::parseFeature(name)))
        return "it needs '" + name + "', which is withheld";
    }
    if (kind.keyWidth == 0 || kind.valueWidth == 0)
      return "no kernel takes a width of 0";
    if (mayPad && flashrt::padToFit(machine, kind))
      return {};
    return flashrt::whyNoKernel(machine, kind);
  }

  /// Adapts the op to a kernel, or leaves it alone and says why it cannot.
  std::string fit(RewriterBase &rewriter, Operation *op) const {
    ProblemKind kind = getProblemKind(op);
    const bool mayPad = canPadWidths(op);
    if (std::string obstacle = findObstacle(kind, mayPad); !obstacle.empty()) {
      kind.features = kind.features.without({Feature::GroupedHeads});
      if (std::string other = findObstacle(kind, mayPad); !other.empty())
        return other;
      if (failed(expandKv(rewriter, op)))
        return obstacle;
    }
    if (mayPad) {
      const ProblemKind padded = *flashrt::padToFit(machine, kind);
      if (padded.keyWidth != kind.keyWidth || padded.valueWidth != kind.valueWidth)
        padWidths(rewriter, op, kind, padded);
    }
    return {};
  }

  flashrt::Target machine = flashrt::Target::Cpu;
};

} // namespace
