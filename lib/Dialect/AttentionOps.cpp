#include "flash/Dialect/AttentionOps.h"

#include "flash/Dialect/AttentionShape.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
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
static SmallVector<Value AttentionOperands::*, 20> getOperandFields() {
  using O = AttentionOperands;
  SmallVector<Value O::*, 20> fields = {&O::query,         &O::key,
                                        &O::value,         &O::runtimeScale,
                                        &O::slopes,        &O::bias,
                                        &O::sinks,         &O::offsets,
                                        &O::queryValid,    &O::keyValid,
                                        &O::querySegments, &O::keySegments,
                                        &O::booleanMask,   &O::outputDestination,
                                        &O::lseDestination};
  if constexpr (std::is_same_v<OpTy, VarlenAttentionOp>)
    fields.append({&O::queryStarts, &O::maxQueryLength, &O::keyStarts, &O::maxKeyLength});
  if constexpr (std::is_same_v<OpTy, PagedAttentionOp>)
    fields.append({&O::queryStarts, &O::maxQueryLength, &O::pageTable, &O::keyLengths});
  return fields;
}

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
                           .returnsLse = op.getLse() || op.getLseDestination()};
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
  if (options.returnsLse)
    types.push_back(infer(1, operands.lseDestination, builder.getF32Type()));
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
  if (options.emptyRows != EmptyRows::Zero)
    properties.empty_rows = EmptyRowsAttr::get(context, options.emptyRows,
                                               options.emptyRows == EmptyRows::Mean
                                                   ? FloatAttr()
                                                   : builder.getF32FloatAttr(options.hiddenScore));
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

static void getAttentionEffects(AttentionOpInterface op,
                                SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!op.hasBufferSemantics())
    return;
  const AttentionOperands operands = op.getAttentionOperands();
  for (OpOperand &operand : op->getOpOperands()) {
    if (llvm::is_contained({operands.outputDestination, operands.lseDestination}, operand.get()))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else if (isa<MemRefType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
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
struct DropUnusedLse : OpInterfaceRewritePattern<AttentionOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(AttentionOpInterface op, PatternRewriter &rewriter) const override {
    if (!op.getLse() || !op.getLse().use_empty())
      return rewriter.notifyMatchFailure(op, "has no unused lse");
    AttentionOperands operands = op.getAttentionOperands();
    AttentionOptions options = op.getOptions();
    operands.lseDestination = nullptr;
    options.returnsLse = false;
    AttentionOpInterface plain = createAttention(rewriter, op.getLoc(), operands, options);
    plain->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    plain.getOutput().setType(op.getOutput().getType());
    rewriter.replaceAllUsesWith(op.getOutput(), plain.getOutput());
    rewriter.eraseOp(op);
    return success();
  }
};

} // namespace

void FlashDialect::getCanonicalizationPatterns(RewritePatternSet &patterns) const {
  patterns.add<DropUnusedLse>(getContext());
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
