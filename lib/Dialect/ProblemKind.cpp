#include "flash/Dialect/ProblemKind.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flash;
using flashrt::Feature;
using flashrt::ProblemKind;

flashrt_dtype flash::getDtype(Type element) {
  if (element.isF32())
    return FLASHRT_F32;
  if (element.isF16())
    return FLASHRT_F16;
  if (element.isBF16())
    return FLASHRT_BF16;
  if (element.isInteger(1))
    return FLASHRT_BOOL;
  if (element.isInteger(32))
    return FLASHRT_I32;
  if (element.isInteger(64))
    return FLASHRT_I64;
  llvm::report_fatal_error("an attention op admits a type that the runtime has no name for");
}

ProblemKind flash::getProblemKind(Operation *op) { return getProblemKind(AttentionCall(op)); }

ProblemKind flash::getProblemKind(const AttentionCall &call) {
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
  needs(Feature::EmptyRowsFinite, options.scoresHiddenKeys());
  needs(Feature::EmptyRowsNan, options.emptyRows == EmptyRows::Nan);
  needs(Feature::ScoreType, options.scoreType);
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
