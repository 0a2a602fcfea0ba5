#include "flash/Dialect/AttentionOps.h"

#include "OperandSlots.h"
#include "StoredForms.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Functions.h"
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

template <typename OpTy>
static std::pair<AttentionOperands, GradientOperands> readOperands(OpTy op) {
  AttentionOperands operands;
  GradientOperands gradients;
  unsigned next = 0;
  for (auto [slot, count] :
       llvm::zip_equal(op.getOperandSlots(), op.getProperties().operandSegmentSizes)) {
    if (slot->isList())
      llvm::append_range(slot->listIn(operands, gradients), op->getOperands().slice(next, count));
    else if (count != 0)
      slot->in(operands, gradients) = op->getOperand(next);
    next += count;
  }
  return {operands, gradients};
}

template <typename OpTy>
static OpOperand *findOpOperand(OpTy op, const OperandRow &row) {
  unsigned next = 0;
  for (auto [slot, count] :
       llvm::zip_equal(op.getOperandSlots(), op.getProperties().operandSegmentSizes)) {
    if (count != 0 && slot->row == &row)
      return &op->getOpOperand(next);
    next += count;
  }
  return nullptr;
}

static void addOperands(OperationState &state, ArrayRef<const OperandSlot *> slots,
                        MutableArrayRef<int32_t> counts, const AttentionOperands &operands,
                        const GradientOperands &gradients) {
  for (auto [slot, count] : llvm::zip_equal(slots, counts)) {
    const size_t before = state.operands.size();
    if (slot->isList())
      state.addOperands(slot->listIn(operands, gradients));
    else if (const Value value = slot->in(operands, gradients))
      state.addOperands(value);
    count = state.operands.size() - before;
  }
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
                           .scoreType = op.getScoreType().value_or(Type()),
                           .functions = readFunctions(op->getRegions())};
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
  auto infer = [&](StringRef field) -> Type {
    if (const View *destination = shape.find(field))
      return destination->getType();
    const OperandRow &row = *flashrt::operand::find(field);
    auto sizeOf = [&](Extent extent) { return shape.getStaticSize(extent); };
    return RankedTensorType::get(llvm::map_to_vector(shape.getExtents(row), sizeOf),
                                 row.types.likeQuery ? getElementTypeOrSelf(operands.query)
                                                     : builder.getF32Type());
  };
  SmallVector<Type, 2> types = {infer("output")};
  if (options.returnsLse || options.returnsProbabilities)
    types.push_back(infer("lse"));
  if (options.returnsProbabilities)
    types.push_back(infer("probabilities"));
  return types;
}

template <typename OpTy>
static void buildAttention(OpBuilder &builder, OperationState &state,
                           const AttentionOperands &operands, const AttentionOptions &options,
                           const GradientOperands &gradients = {}) {
  auto &properties = state.getOrAddProperties<typename OpTy::Properties>();
  addOperands(state, OpTy::getOperandSlots(), properties.operandSegmentSizes, operands, gradients);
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
  if (options.functions)
    copyFunctions(options.functions, *state.addRegion());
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
  buildAttention<AttentionGradOp>(builder, state, operands, options, gradients);
  if (!gradients.differentiatedCaptures.empty())
    state.getOrAddProperties<Properties>().differentiated_captures =
        builder.getDenseI64ArrayAttr(gradients.differentiatedCaptures);
  if (isa<MemRefType>(operands.query.getType()))
    return;
  state.addTypes({operands.query.getType(), operands.key.getType(), operands.value.getType()});
  if (gradients.returnsGradBias)
    state.addTypes(cast<ShapedType>(operands.bias.getType()).clone(builder.getF32Type()));
  if (gradients.returnsGradSinks)
    state.addTypes(operands.sinks.getType());
  state.addTypes(TypeRange(ValueRange(gradients.captureSums)));
}

GradientOperands AttentionGradOp::getGradientOperands() {
  GradientOperands gradients = readOperands(*this).second;
  gradients.returnsGradBias = getGradBias() || getBiasDestination();
  gradients.returnsGradSinks = getGradSinks() || getSinksDestination();
  gradients.differentiatedCaptures.assign(
      getDifferentiatedCaptures().value_or(ArrayRef<int64_t>()));
  return gradients;
}

static bool isVector(Value tensor) { return cast<ShapedType>(tensor.getType()).getRank() == 1; }

Value AttentionGradOp::getGradBias() {
  return getTableResults(*this).size() > 3 && !isVector(getResult(3)) ? getResult(3) : Value();
}

Value AttentionGradOp::getGradSinks() {
  const ResultRange results = getTableResults(*this);
  return results.size() > 3 && isVector(results.back()) ? results.back() : Value();
}

Value AttentionGradOp::getDifferentiated(OpResult result) {
  if (const OperandRow *row = getResultRow(result))
    return findOperand(flashrt::operand::primalOf(*row))->get();
  const size_t place = result.getResultNumber() - getTableResults(*this).size();
  return getCaptures()[(*getDifferentiatedCaptures())[place]];
}

ResultRange flash::getTableResults(Operation *op) {
  auto gradient = dyn_cast<AttentionGradOp>(op);
  const size_t sums = gradient ? gradient.getCaptureSums().size() : 0;
  return op->getResults().drop_back(std::min<size_t>(sums, op->getNumResults()));
}

const OperandRow *flash::getResultRow(OpResult result) {
  if (result.getResultNumber() >= getTableResults(result.getOwner()).size())
    return nullptr;
  auto gradient = dyn_cast<AttentionGradOp>(result.getOwner());
  // Either optional gradient may come without the other, and their ranks tell them apart.
  if (gradient && result.getResultNumber() >= 3)
    return flashrt::operand::find(isVector(result) ? "grad_sinks" : "grad_bias");
  unsigned number = 0;
  for (const OperandRow &row : flashrt::operand::rows)
    if (row.isWritten(/*backward=*/gradient) && number++ == result.getResultNumber())
      return &row;
  return nullptr;
}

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

/// `functions(%s, %b, %h, %i, %j) { ... }`, whose arguments always have the same types.
static ParseResult parseFunctions(OpAsmParser &parser,
                                  SmallVectorImpl<std::unique_ptr<Region>> &regions) {
  if (failed(parser.parseOptionalKeyword("functions")))
    return success();
  SmallVector<OpAsmParser::Argument> arguments;
  if (parser.parseArgumentList(arguments, OpAsmParser::Delimiter::Paren))
    return failure();
  for (auto [number, argument] : llvm::enumerate(arguments))
    argument.type = getFunctionArgType(parser.getContext(), number);
  return parser.parseRegion(*regions.emplace_back(std::make_unique<Region>()), arguments,
                            /*enableNameShadowing=*/true);
}

static void printFunctions(OpAsmPrinter &printer, Operation *, MutableArrayRef<Region> regions) {
  for (Region &region : regions) {
    printer << " functions(" << region.getArguments() << ") ";
    printer.printRegion(region, /*printEntryBlockArgs=*/false);
  }
}

//===----------------------------------------------------------------------===//
// Interfaces
//===----------------------------------------------------------------------===//

static void getAttentionEffects(AttentionCallOpInterface op,
                                SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!op.hasBufferSemantics())
    return;
  for (const OperandRow &row : flashrt::operand::rows) {
    OpOperand *operand = op.findOperand(row);
    if (operand && row.isWritten(/*backward=*/isa<AttentionGradOp>(*op)))
      effects.emplace_back(MemoryEffects::Write::get(), operand);
    else if (operand)
      effects.emplace_back(MemoryEffects::Read::get(), operand);
  }
  const AttentionCall call(op);
  for (OpOperand &operand : op->getOpOperands()) {
    const bool isSum =
        call.gradients && llvm::is_contained(call.gradients->captureSums, operand.get());
    if (isSum || llvm::is_contained(call.operands.captures, operand.get()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
    if (isSum)
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
}

static LogicalResult reifyShapes(AttentionGradOp op, OpBuilder &builder,
                                 ReifiedRankedShapedTypeDims &shapes) {
  for (OpResult result : op.getResults()) {
    const Value operand = op.getDifferentiated(result);
    SmallVector<OpFoldResult> &sizes = shapes.emplace_back();
    for (int64_t dim : llvm::seq(cast<ShapedType>(operand.getType()).getRank()))
      sizes.push_back(linalg::createFoldedDimOp(builder, op.getLoc(), operand, dim));
  }
  return success();
}

static LogicalResult reifyShapes(AttentionOpInterface op, OpBuilder &builder,
                                 ReifiedRankedShapedTypeDims &shapes) {
  const AttentionShape shape(op.getAttentionOperands(), op.getOptions().layouts);
  for (OpResult result : op->getResults()) {
    SmallVector<OpFoldResult> &sizes = shapes.emplace_back();
    for (auto [extent, size] : llvm::zip_equal(shape.getExtents(*getResultRow(result)),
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
