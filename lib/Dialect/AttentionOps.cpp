#include "flash/Dialect/AttentionOps.h"

#include "StoredForms.h"
#include "flash/Dialect/AttentionShape.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flash;

//===----------------------------------------------------------------------===//
// Between ops and plain structs
//===----------------------------------------------------------------------===//

/// The fields that hold an op's operands, in the order of AttentionOps.td.
template <typename OpTy>
static SmallVector<Value AttentionOperands::*, 24> getOperandFields() {
  using O = AttentionOperands;
  SmallVector<Value O::*, 24> fields = {
      &O::query,         &O::key,         &O::value,       &O::runtimeScale, &O::slopes,
      &O::bias,          &O::sinks,       &O::offsets,     &O::queryValid,   &O::keyValid,
      &O::querySegments, &O::keySegments, &O::booleanMask, &O::dropoutSeed,  &O::firstHead};
  if constexpr (!std::is_same_v<OpTy, AttentionGradOp>)
    fields.append({&O::outputDestination, &O::lseDestination, &O::probabilitiesDestination});
  if constexpr (llvm::is_one_of<OpTy, VarlenAttentionOp, AttentionGradOp>::value)
    fields.append({&O::queryStarts, &O::maxQueryLength, &O::keyStarts, &O::maxKeyLength});
  if constexpr (std::is_same_v<OpTy, PagedAttentionOp>)
    fields.append({&O::queryStarts, &O::maxQueryLength, &O::pageTable, &O::keyLengths});
  return fields;
}

/// Those that follow them in flash.attention_grad.
static constexpr std::array kGradientFields = {
    &GradientOperands::output,           &GradientOperands::lse,
    &GradientOperands::gradOutput,       &GradientOperands::gradLse,
    &GradientOperands::queryDestination, &GradientOperands::keyDestination,
    &GradientOperands::valueDestination, &GradientOperands::biasDestination,
    &GradientOperands::sinksDestination};

template <typename OpTy>
static AttentionOperands readOperands(OpTy op) {
  AttentionOperands operands;
  for (auto [index, field] : llvm::enumerate(getOperandFields<OpTy>()))
    if (OperandRange group = op.getODSOperands(index); !group.empty())
      operands.*field = group.front();
  return operands;
}

static std::optional<float> readFloat(FloatAttr attr) {
  return attr ? std::optional<float>(attr.getValueAsDouble()) : std::nullopt;
}

template <typename OpTy>
static AttentionOptions readOptions(OpTy op) {
  AttentionOptions options{.layouts = op.getLayout().getValue(),
                           .mask = op.getMask(),
                           .alignment = op.getAlignment(),
                           .scale = readFloat(op.getScaleAttr()),
                           .cap = readFloat(op.getCapAttr()),
                           .dropout = readFloat(op.getDropoutAttr()),
                           .scoreType = op.getScoreType().value_or(Type())};
  if constexpr (!std::is_same_v<OpTy, AttentionGradOp>) {
    options.returnsLse = op.getLse() || op.getLseDestination();
    options.returnsProbabilities = op.getProbabilities() || op.getProbabilitiesDestination();
  }
  if (WindowAttr window = op.getWindowAttr()) {
    options.windowLeft = window.getLeft();
    options.windowRight = window.getRight();
  }
  if (EmptyRowsAttr emptyRows = op.getEmptyRowsAttr()) {
    options.emptyRows = emptyRows.getKind();
    options.hiddenScore = readFloat(emptyRows.getHiddenScore()).value_or(0);
  }
  return options;
}

static SmallVector<Type, 2> inferResultTypes(Builder &builder, const AttentionOperands &operands,
                                             const AttentionOptions &options) {
  if (isa<MemRefType>(operands.query.getType()))
    return {};
  const AttentionShape shape(operands, options.layouts);
  auto infer = [&](unsigned index, Value destination, Type element) -> Type {
    if (destination)
      return destination.getType();
    auto sizeOf = [&](Extent extent) { return shape.getStaticSize(extent); };
    return RankedTensorType::get(llvm::map_to_vector(shape.getResultExtents(index), sizeOf),
                                 element);
  };
  SmallVector<Type, 2> types = {
      infer(0, operands.outputDestination, getElementTypeOrSelf(operands.query))};
  if (options.returnsLse || options.returnsProbabilities)
    types.push_back(infer(1, operands.lseDestination, builder.getF32Type()));
  if (options.returnsProbabilities)
    types.push_back(infer(2, operands.probabilitiesDestination, builder.getF32Type()));
  return types;
}

template <typename OpTy>
static void buildAttention(OpBuilder &builder, OperationState &state,
                           const AttentionOperands &operands, const AttentionOptions &options) {
  auto &properties = state.getOrAddProperties<typename OpTy::Properties>();
  for (auto [index, field] : llvm::enumerate(getOperandFields<OpTy>())) {
    properties.operandSegmentSizes[index] = operands.*field ? 1 : 0;
    if (operands.*field)
      state.addOperands(operands.*field);
  }
  if constexpr (!std::is_same_v<OpTy, AttentionGradOp>)
    state.addTypes(inferResultTypes(builder, operands, options));

  MLIRContext *context = builder.getContext();
  properties.layout = LayoutAttr::get(context, options.layouts);
  if (options.mask != Mask::None)
    properties.mask = MaskAttr::get(context, options.mask);
  if (options.alignment != Alignment::TopLeft)
    properties.alignment = AlignmentAttr::get(context, options.alignment);
  if (options.windowLeft || options.windowRight)
    properties.window = WindowAttr::get(context, options.windowLeft, options.windowRight);
  if (options.scale)
    properties.scale = builder.getF32FloatAttr(*options.scale);
  if (options.cap)
    properties.cap = builder.getF32FloatAttr(*options.cap);
  if (options.dropout)
    properties.dropout = builder.getF32FloatAttr(*options.dropout);
  if (options.emptyRows != EmptyRows::Zero)
    properties.empty_rows = EmptyRowsAttr::get(
        context, options.emptyRows,
        options.scoresHiddenKeys() ? builder.getF32FloatAttr(options.hiddenScore) : FloatAttr());
  if (options.scoreType)
    properties.score_type = TypeAttr::get(options.scoreType);
}

AttentionOpInterface flash::createAttention(OpBuilder &builder, Location loc,
                                            const AttentionOperands &operands,
                                            const AttentionOptions &options) {
  if (operands.pageTable)
    return PagedAttentionOp::create(builder, loc, operands, options);
  if (operands.queryStarts || operands.keyStarts)
    return VarlenAttentionOp::create(builder, loc, operands, options);
  return AttentionOp::create(builder, loc, operands, options);
}

//===----------------------------------------------------------------------===//
// The gradient
//===----------------------------------------------------------------------===//

void AttentionGradOp::build(OpBuilder &builder, OperationState &state,
                            const AttentionOperands &operands, const AttentionOptions &options,
                            const GradientOperands &gradients) {
  buildAttention<AttentionGradOp>(builder, state, operands, options);
  size_t index = getOperandFields<AttentionGradOp>().size();
  for (auto field : kGradientFields) {
    state.getOrAddProperties<Properties>().operandSegmentSizes[index++] = gradients.*field ? 1 : 0;
    if (gradients.*field)
      state.addOperands(gradients.*field);
  }
  if (isa<MemRefType>(operands.query.getType()))
    return;
  state.addTypes({operands.query.getType(), operands.key.getType(), operands.value.getType()});
  if (gradients.returnsGradBias)
    state.addTypes(cast<ShapedType>(operands.bias.getType()).clone(builder.getF32Type()));
  if (gradients.returnsGradSinks)
    state.addTypes(operands.sinks.getType());
}

AttentionOperands AttentionGradOp::getAttentionOperands() { return readOperands(*this); }
AttentionOptions AttentionGradOp::getOptions() { return readOptions(*this); }

GradientOperands AttentionGradOp::getGradientOperands() {
  GradientOperands gradients{.returnsGradBias = getGradBias() || getBiasDestination(),
                             .returnsGradSinks = getGradSinks() || getSinksDestination()};
  size_t index = getOperandFields<AttentionGradOp>().size();
  for (auto field : kGradientFields)
    if (OperandRange group = getODSOperands(index++); !group.empty())
      gradients.*field = group.front();
  return gradients;
}

static bool isVector(Value tensor) { return cast<ShapedType>(tensor.getType()).getRank() == 1; }

Value AttentionGradOp::getGradBias() {
  return getNumResults() > 3 && !isVector(getResult(3)) ? getResult(3) : Value();
}

Value AttentionGradOp::getGradSinks() {
  return getNumResults() > 3 && isVector(getResults().back()) ? getResults().back() : Value();
}

Value AttentionGradOp::getDifferentiated(OpResult result) {
  if (result.getResultNumber() < 3)
    return getOperand(result.getResultNumber());
  return isVector(result) ? getSinks() : getBias();
}

LogicalResult AttentionGradOp::verify() { return detail::verifyAttention(*this); }

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

/// `oilist` prints an attribute without its name, but on its own cannot read that back.
template <typename AttrTy>
static ParseResult parseStripped(OpAsmParser &parser, AttrTy &attr) {
  return parser.parseCustomAttributeWithFallback(attr, Type());
}

template <typename AttrTy>
static void printStripped(OpAsmPrinter &printer, Operation *, AttrTy attr) {
  printer.printStrippedAttrOrType(attr);
}

//===----------------------------------------------------------------------===//
// Interfaces
//===----------------------------------------------------------------------===//

static void getAttentionEffects(Operation *op,
                                SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!isa<MemRefType>(op->getOperand(0).getType()))
    return;
  const AttentionShape shape(op);
  for (OpOperand &operand : op->getOpOperands()) {
    auto isWritten = [&](const View &view) { return view.isResult && view.value == operand.get(); };
    if (llvm::any_of(shape.getViews(), isWritten))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else if (isa<MemRefType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

void AttentionGradOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  getAttentionEffects(*this, effects);
}

LogicalResult AttentionGradOp::reifyResultShapes(OpBuilder &builder,
                                                 ReifiedRankedShapedTypeDims &shapes) {
  for (OpResult result : getResults()) {
    const Value operand = getDifferentiated(result);
    SmallVector<OpFoldResult> &sizes = shapes.emplace_back();
    for (int64_t dim : llvm::seq(cast<ShapedType>(operand.getType()).getRank()))
      sizes.push_back(linalg::createFoldedDimOp(builder, getLoc(), operand, dim));
  }
  return success();
}

static LogicalResult reifyAttentionShapes(AttentionOpInterface op, OpBuilder &builder,
                                          ReifiedRankedShapedTypeDims &shapes) {
  const AttentionShape shape(op.getAttentionOperands(), op.getOptions().layouts);
  for (OpResult result : op->getResults()) {
    SmallVector<OpFoldResult> &sizes = shapes.emplace_back();
    for (auto [extent, size] : llvm::zip_equal(shape.getResultExtents(result.getResultNumber()),
                                               cast<ShapedType>(result.getType()).getShape())) {
      if (ShapedType::isStatic(size))
        sizes.push_back(builder.getIndexAttr(size));
      else
        sizes.push_back(getValueOrCreateConstantIndexOp(
            builder, op.getLoc(), shape.createSize(builder, op.getLoc(), extent)));
    }
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Canonicalization
//===----------------------------------------------------------------------===//

namespace {

/// %output, %unused = flash.attention ...   =>   %output = flash.attention ...
struct DropUnusedResult : OpInterfaceRewritePattern<AttentionOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(AttentionOpInterface op, PatternRewriter &rewriter) const override {
    if (!op.getLse() || !op->getResults().back().use_empty())
      return rewriter.notifyMatchFailure(op, "does not end in an unused optional result");
    AttentionCall call(op);
    call.operands.probabilitiesDestination = nullptr;
    call.options.returnsProbabilities = false;
    if (!op.getProbabilities()) {
      call.operands.lseDestination = nullptr;
      call.options.returnsLse = false;
    }
    for (auto [old, result] : llvm::zip(op->getResults(), call.rebuild(rewriter)->getResults())) {
      result.setType(old.getType());
      rewriter.replaceAllUsesWith(old, result);
    }
    rewriter.eraseOp(op);
    return success();
  }
};

/// The gradient of a bias may be a whole query-by-key matrix, so an unused one is worth dropping.
struct DropUnusedGradBias : OpRewritePattern<AttentionGradOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(AttentionGradOp op, PatternRewriter &rewriter) const override {
    if (!op.getGradBias() || !op.getGradBias().use_empty())
      return rewriter.notifyMatchFailure(op, "has no unused gradient of a bias");
    GradientOperands gradients = op.getGradientOperands();
    gradients.returnsGradBias = false;
    gradients.biasDestination = nullptr;
    auto plain = AttentionGradOp::create(rewriter, op.getLoc(), op.getAttentionOperands(),
                                         op.getOptions(), gradients);
    plain->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    SmallVector<Value> results(plain.getResults());
    results.insert(results.begin() + 3, Value());
    rewriter.replaceOp(op, results);
    return success();
  }
};

} // namespace

void FlashDialect::getCanonicalizationPatterns(RewritePatternSet &patterns) const {
  patterns.add<DropUnusedResult, DropUnusedGradBias>(getContext());
}

void FlashDialect::addAttentionOps() {
  addOperations<
#define GET_OP_LIST
#include "flash/Dialect/AttentionOps.cpp.inc"
      >();
}

#include "flash/Dialect/AttentionInterface.cpp.inc"

#define GET_OP_CLASSES
#include "flash/Dialect/AttentionOps.cpp.inc"
