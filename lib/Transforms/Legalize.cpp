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

ProblemKind flash::getProblemKind(AttentionOpInterface op) {
  const AttentionOperands operands = op.getAttentionOperands();
  const AttentionOptions options = op.getOptions();
  const AttentionShape shape(op);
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

  auto widthOf = [&](Extent extent) {
    const int64_t width = shape.getStaticSize(extent);
    return ShapedType::isDynamic(width) ? 1 : width;
  };
  return {getDtype(getElementTypeOrSelf(operands.query)), widthOf(Extent::KeyWidth),
          widthOf(Extent::ValueWidth), features};
}

//   attention(q, k, v)   =>   attention(q, repeat_kv(k), repeat_kv(v))
LogicalResult flash::expandKv(RewriterBase &rewriter, AttentionOpInterface op) {
  const AttentionShape shape(op);
  const int64_t heads = shape.getStaticSize(Extent::QueryHeads);
  const int64_t keyHeads = shape.getStaticSize(Extent::KeyHeads);
  if (op.hasBufferSemantics() || !ShapedType::isStaticShape({heads, keyHeads}) || heads == 0)
    return failure();
  if (heads == keyHeads)
    return success();
  rewriter.setInsertionPoint(op);
  const Layouts layouts = op.getOptions().layouts;
  for (auto [index, layout] : {std::pair(1, layouts.key), std::pair(2, layouts.value)}) {
    const Value repeated = RepeatKvOp::create(rewriter, op.getLoc(), op->getOperand(index),
                                              layout.head, heads / keyHeads);
    rewriter.modifyOpInPlace(op, [&] { op->setOperand(index, repeated); });
  }
  return success();
}

/// Padding a cache would copy all of it in each step.
static bool canPadWidths(AttentionOpInterface op) {
  const AttentionShape shape(op);
  return !op.hasBufferSemantics() && !isa<PagedAttentionOp>(*op) &&
         ShapedType::isStaticShape(
             {shape.getStaticSize(Extent::KeyWidth), shape.getStaticSize(Extent::ValueWidth)});
}

//   attention(q, k, v)   =>   slice(attention(pad(q), pad(k), pad(v), scale of the old width))
//
// Zeros add nothing to a dot product, and those of the values only add columns to the output.
static void padWidths(RewriterBase &rewriter, AttentionOpInterface op, const ProblemKind &from,
                      const ProblemKind &to) {
  Emitter emit(rewriter, op);
  emitSizeChecks(emit, op);
  AttentionOperands operands = op.getAttentionOperands();
  AttentionOptions options = op.getOptions();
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
  pad(operands.query, layouts.query, to.keyWidth - from.keyWidth);
  pad(operands.key, layouts.key, to.keyWidth - from.keyWidth);
  pad(operands.value, layouts.value, to.valueWidth - from.valueWidth);
  pad(operands.outputDestination, layouts.result, to.valueWidth - from.valueWidth);
  AttentionOpInterface wide = createAttention(emit, op.getLoc(), operands, options);

  SmallVector<Value> results(wide->getResults());
  if (to.valueWidth != from.valueWidth) {
    SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, op.getLoc(), results[0]);
    sizes[layouts.result.width] = emit.getIndexAttr(from.valueWidth);
    const SmallVector<OpFoldResult> zeros(sizes.size(), emit.getIndexAttr(0));
    const SmallVector<OpFoldResult> ones(sizes.size(), emit.getIndexAttr(1));
    results[0] = tensor::ExtractSliceOp::create(emit, results[0], zeros, sizes, ones);
  }
  for (auto [result, type] : llvm::zip_equal(results, op->getResultTypes()))
    if (result.getType() != type)
      result = tensor::CastOp::create(emit, type, result);
  rewriter.replaceOp(op, results);
}

namespace {

struct ExpandKvPass : flash::impl::ExpandKvPassBase<ExpandKvPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](AttentionOpInterface op) {
      if (getProblemKind(op).features.contains(Feature::GroupedHeads) &&
          failed(expandKv(rewriter, op)))
        emitRemark(op.getLoc(), "key heads are expanded only on tensors with static head counts");
    });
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
    getOperation()->walk([&](AttentionOpInterface op) {
      const std::string obstacle = fit(rewriter, op);
      if (obstacle.empty())
        return;
      if (strict || op.hasBufferSemantics()) {
        emitError(op.getLoc()) << op->getName() << " does not fit: " << obstacle;
        return signalPassFailure();
      }
      emitRemark(op.getLoc()) << op->getName() << " is decomposed: " << obstacle;
      if (failed(decompose(rewriter, op)))
        signalPassFailure();
    });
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
  std::string fit(RewriterBase &rewriter, AttentionOpInterface op) const {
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
