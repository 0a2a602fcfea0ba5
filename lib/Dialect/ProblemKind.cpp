#include "flash/Dialect/ProblemKind.h"

#include "flash/Dialect/DataOps.h"
#include "flashrt/tokens.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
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
  if (element.isInteger(8))
    return FLASHRT_I8;
  if (isa<Float8E4M3FNType>(element))
    return FLASHRT_F8E4M3FN;
  llvm::report_fatal_error("an attention op admits a type that the runtime has no name for");
}

static std::optional<Feature> getFeature(EmptyRows kind) {
  switch (kind) {
  case EmptyRows::Zero:
    return std::nullopt;
  case EmptyRows::Nan:
    return Feature::EmptyRowsNan;
  case EmptyRows::Mean:
    return Feature::EmptyRowsMean;
  case EmptyRows::Fill:
  case EmptyRows::FillThenBias:
  case EmptyRows::Penalty:
    return Feature::EmptyRowsFinite;
  }
  llvm_unreachable("unknown kind of empty rows");
}

/// The array of which this one only splits or adds axes.
static Value skipExpansions(Value array) {
  while (
      isa_and_present<tensor::ExpandShapeOp, tensor::CastOp, memref::ExpandShapeOp, memref::CastOp>(
          array.getDefiningOp()))
    array = array.getDefiningOp()->getOperand(0);
  return array;
}

/// Whether the values are the keys, or a slice of their first columns. Once bufferized, such a
/// slice is a view, by which the runtime knows it.
static bool hasValuesInKeys(const AttentionCall &call) {
  const AttentionOperands &operands = call.operands;
  const Layouts &layouts = call.options.layouts;
  if (layouts.key != layouts.value || operands.keyScale != operands.valueScale)
    return false;
  Value whole = skipExpansions(operands.value);
  if (auto slice = whole.getDefiningOp<OffsetSizeAndStrideOpInterface>();
      isa_and_present<tensor::ExtractSliceOp, memref::SubViewOp>(slice.getOperation()) &&
      slice.hasZeroOffset() && slice.hasUnitStride())
    whole = skipExpansions(slice->getOperand(0));
  return operands.value == operands.key || whole == skipExpansions(operands.key);
}

ProblemKind flash::getProblemKind(Operation *op) { return getProblemKind(AttentionCall(op)); }

ProblemKind flash::getProblemKind(const AttentionCall &call) {
  flashrt::Features features;
  auto needs = [&](Feature feature, const auto &condition) {
    features.insert(feature, static_cast<bool>(condition));
  };
  const AttentionShape &shape = call.shape;
  const int64_t heads = shape.getStaticSize(Extent::QueryHeads);
  needs(Feature::GroupedHeads,
        ShapedType::isDynamic(heads) || heads != shape.getStaticSize(Extent::KeyHeads));
  needs(Feature::Backward, call.gradients);
  needs(Feature::QuantizedCache, call.isQuantized());
  for (const View &view : shape.getViews())
    if (view.row->feature && !view.row->isRequired(call.gradients.has_value()))
      needs(*view.row->feature, view.row->role != OperandRole::Seed);

  // Every option is named, so that a new one does not compile until it is considered here.
  [[maybe_unused]] const auto &[layouts, mask, alignment, windowLeft, windowRight, scale, cap,
                                emptyRows, hiddenScore, returnsLse, dropout, returnsProbabilities,
                                scoreType, functions] = call.options;
  needs(Feature::Causal, mask == Mask::Causal);
  needs(Feature::Window, windowLeft || windowRight);
  needs(Feature::Cap, cap);
  needs(Feature::Lse, returnsLse);
  needs(Feature::Dropout, dropout.value_or(0) > 0);
  needs(Feature::Probabilities, returnsProbabilities);
  needs(Feature::ScoreType, scoreType);
  needs(Feature::ScoreFunction, functions.score);
  needs(Feature::MaskFunction, functions.visible);
  if (const std::optional<Feature> feature = getFeature(emptyRows))
    features.insert(*feature);

  auto widthOf = [&](Extent extent) {
    const int64_t width = shape.getStaticSize(extent);
    return ShapedType::isDynamic(width) ? 1 : width;
  };
  return {getDtype(getElementTypeOrSelf(call.operands.query)), widthOf(Extent::KeyWidth),
          widthOf(Extent::ValueWidth), features, hasValuesInKeys(call)};
}

std::optional<int64_t> flash::findMovedBytes(Operation *op) {
  auto source = cast<ShapedType>(op->getOperand(0).getType());
  const int64_t tokenRank = source.getRank() - (isa<UnpadOp>(op) ? 2 : 1);
  const int64_t bits = source.getElementType().isIntOrFloat() ? source.getElementTypeBitWidth() : 0;
  if (tokenRank > FLASHRT_MAX_TOKEN_RANK || !llvm::is_contained({1, 8, 16, 32, 64}, bits))
    return std::nullopt;
  return llvm::divideCeil(bits, 8);
}
