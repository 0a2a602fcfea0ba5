#include "flash/Dialect/DataOps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flash;

/// The clause of flash.cache_append that an operand of this type belongs to.
static StringRef getClause(Type type) {
  auto array = dyn_cast<ShapedType>(type);
  if (!array || !array.hasRank() || !array.getElementType().isF32())
    return "starts";
  return array.getRank() == 1 ? "scale" : "scales_into";
}

static ParseResult parseClauses(OpAsmParser &parser,
                                SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands,
                                SmallVectorImpl<Type> &types) {
  for (StringRef clause;
       succeeded(parser.parseOptionalKeyword(&clause, {"starts", "scale", "scales_into"}));) {
    const SMLoc place = parser.getCurrentLocation();
    if (parser.parseLParen() || parser.parseOperand(operands.emplace_back()) ||
        parser.parseColonType(types.emplace_back()) || parser.parseRParen())
      return failure();
    if (getClause(types.back()) != clause)
      return parser.emitError(place)
             << "'" << clause << "' cannot take " << types.back() << ": 'starts' takes integers, "
             << "'scale' [G] of f32, and 'scales_into' [pages, G, P] of f32";
  }
  return success();
}

static void printClauses(OpAsmPrinter &printer, Operation *, ValueRange operands, TypeRange) {
  for (Value operand : operands)
    printer << ' ' << getClause(operand.getType()) << '(' << operand << " : " << operand.getType()
            << ')';
}

#define GET_OP_CLASSES
#include "flash/Dialect/DataOps.cpp.inc"

void FlashDialect::addDataOps() {
  addOperations<
#define GET_OP_LIST
#include "flash/Dialect/DataOps.cpp.inc"
      >();
}

static ArrayRef<int64_t> getShape(Value value) {
  return cast<ShapedType>(value.getType()).getShape();
}

static int64_t addSizes(int64_t a, int64_t b) {
  return (SaturatedInteger::wrap(a) + SaturatedInteger::wrap(b)).asInteger();
}

static ShapedType withShape(Value value, ArrayRef<int64_t> shape) {
  if (isa<MemRefType>(value.getType()))
    return MemRefType::get(shape, getElementTypeOrSelf(value));
  return RankedTensorType::get(shape, getElementTypeOrSelf(value));
}

/// An op on memrefs writes some operands, and reads the others.
static void addEffects(Operation *op, ArrayRef<OpOperand *> written,
                       SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (op->getNumResults() != 0)
    return;
  for (OpOperand &operand : op->getOpOperands()) {
    if (llvm::is_contained(written, &operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

/// Either type may know sizes that the other leaves dynamic.
static LogicalResult verifyType(Operation *op, StringRef name, Value value, ShapedType expected) {
  if (getElementTypeOrSelf(value) != expected.getElementType() ||
      failed(verifyCompatibleShape(value.getType(), expected)))
    return op->emitOpError() << name << " must be " << expected << ", but is " << value.getType();
  return success();
}

/// Gives the sizes of the next result in the form that its type calls for.
static void reify(OpBuilder &builder, Value result, ArrayRef<OpFoldResult> sizes,
                  ReifiedRankedShapedTypeDims &shapes) {
  SmallVector<OpFoldResult> &shape = shapes.emplace_back();
  for (auto [size, known] : llvm::zip_equal(sizes, getShape(result))) {
    if (ShapedType::isStatic(known))
      shape.push_back(builder.getIndexAttr(known));
    else
      shape.push_back(getValueOrCreateConstantIndexOp(builder, result.getLoc(), size));
  }
}

//===----------------------------------------------------------------------===//
// Padded and packed tokens
//===----------------------------------------------------------------------===//

LogicalResult IndexTokensOp::inferReturnTypes(MLIRContext *context, std::optional<Location>,
                                              ValueRange operands, DictionaryAttr, OpaqueProperties,
                                              RegionRange, SmallVectorImpl<Type> &types) {
  auto valid = dyn_cast<RankedTensorType>(operands.front().getType());
  if (!valid || valid.getRank() != 2)
    return mlir::emitError(operands.front().getLoc())
           << "a mask of real tokens must be [B, S], but is " << operands.front().getType();
  const Type i32 = IntegerType::get(context, 32);
  types.append({RankedTensorType::get({ShapedType::kDynamic, 2}, i32), valid.clone(i32),
                RankedTensorType::get({addSizes(valid.getDimSize(0), 1)}, i32),
                IndexType::get(context)});
  return success();
}

template <typename Size>
static SmallVector<Size> packSizes(ArrayRef<Size> padded, Size tokens, ArrayRef<int64_t> axes) {
  SmallVector<Size> sizes = {tokens};
  for (auto [dim, size] : llvm::enumerate(padded))
    if (!llvm::is_contained(axes, static_cast<int64_t>(dim)))
      sizes.push_back(size);
  return sizes;
}

template <typename Size>
static SmallVector<Size> padSizes(ArrayRef<Size> packed, ArrayRef<Size> slots,
                                  ArrayRef<int64_t> axes) {
  SmallVector<Size> sizes;
  const Size *next = packed.begin() + 1;
  for (int64_t dim : llvm::seq<int64_t>(packed.size() + 1))
    sizes.push_back(dim == axes[0] ? slots[0] : dim == axes[1] ? slots[1] : *next++);
  return sizes;
}

// (token-axes)
static LogicalResult verifyTokenAxes(Operation *op, ArrayRef<int64_t> axes, int64_t rank) {
  if (axes.size() != 2 || axes[0] == axes[1] ||
      llvm::any_of(axes, [&](int64_t axis) { return axis < 0 || axis >= rank; }))
    return op->emitOpError() << "axes must be two different ones of the " << rank
                             << " that the padded tensor has, but are [" << axes << "]";
  return success();
}

// (one-kind)
static LogicalResult verifyKind(Operation *op) {
  const bool hasResult = op->getNumResults() != 0;
  if (op->getNumOperands() != (hasResult ? 2 : 3) ||
      llvm::any_of(op->getOperandTypes(),
                   [&](Type type) { return isa<TensorType>(type) != hasResult; }))
    return op->emitOpError("needs tensors and a result, or memrefs and 'into'");
  return success();
}

void UnpadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addEffects(*this, &getOperation()->getOpOperands().back(), effects);
}

void PadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addEffects(*this, &getOperation()->getOpOperands().back(), effects);
}

void UnpadOp::build(OpBuilder &builder, OperationState &state, Value padded, Value tokens,
                    int64_t batchAxis, int64_t sequenceAxis) {
  const DenseI64ArrayAttr axes = builder.getDenseI64ArrayAttr({batchAxis, sequenceAxis});
  const Type type = withShape(padded, packSizes(getShape(padded), getShape(tokens)[0], axes));
  build(builder, state, type, padded, tokens, /*destination=*/Value(), axes);
}

LogicalResult UnpadOp::verify() {
  if (failed(verifyKind(*this)) ||
      failed(verifyTokenAxes(*this, getAxes(), getPadded().getType().getRank())))
    return failure();
  // (token-shape)
  if (getShape(getTokens())[1] != 2)
    return emitOpError() << "tokens must be [T, 2], but is " << getTokens().getType();
  return verifyType(*this, "result", getResult() ? Value(getResult()) : getDestination(),
                    withShape(getPadded(), packSizes(getShape(getPadded()),
                                                     getShape(getTokens())[0], getAxes())));
}

LogicalResult UnpadOp::reifyResultShapes(OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
  if (!getResult())
    return success();
  const SmallVector<OpFoldResult> padded = tensor::getMixedSizes(builder, getLoc(), getPadded());
  const OpFoldResult tokens = tensor::getMixedSize(builder, getLoc(), getTokens(), 0);
  reify(builder, getResult(), packSizes<OpFoldResult>(padded, tokens, getAxes()), shapes);
  return success();
}

void PadOp::build(OpBuilder &builder, OperationState &state, Value packed, Value slots,
                  int64_t batchAxis, int64_t sequenceAxis) {
  const DenseI64ArrayAttr axes = builder.getDenseI64ArrayAttr({batchAxis, sequenceAxis});
  const Type type = withShape(packed, padSizes(getShape(packed), getShape(slots), axes));
  build(builder, state, type, packed, slots, /*destination=*/Value(), axes);
}

LogicalResult PadOp::verify() {
  if (failed(verifyKind(*this)) ||
      failed(verifyTokenAxes(*this, getAxes(), getPacked().getType().getRank() + 1)))
    return failure();
  // (token-shape)
  return verifyType(
      *this, "result", getResult() ? Value(getResult()) : getDestination(),
      withShape(getPacked(), padSizes(getShape(getPacked()), getShape(getSlots()), getAxes())));
}

LogicalResult PadOp::reifyResultShapes(OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
  if (!getResult())
    return success();
  const SmallVector<OpFoldResult> packed = tensor::getMixedSizes(builder, getLoc(), getPacked());
  const SmallVector<OpFoldResult> slots = tensor::getMixedSizes(builder, getLoc(), getSlots());
  reify(builder, getResult(), padSizes<OpFoldResult>(packed, slots, getAxes()), shapes);
  return success();
}

//===----------------------------------------------------------------------===//
// RepeatKvOp
//===----------------------------------------------------------------------===//

static ShapedType getRepeatedType(Value input, int64_t axis, int64_t times) {
  SmallVector<int64_t> shape(getShape(input));
  shape[axis] = (SaturatedInteger::wrap(shape[axis]) * SaturatedInteger::wrap(times)).asInteger();
  return withShape(input, shape);
}

void RepeatKvOp::build(OpBuilder &builder, OperationState &state, Value input, int64_t axis,
                       int64_t times) {
  build(builder, state, getRepeatedType(input, axis, times), input, axis, times);
}

// (repeat-shape)
LogicalResult RepeatKvOp::verify() {
  if (getAxis() >= getShape(getInput()).size())
    return emitOpError() << getInput().getType() << " has no axis " << getAxis();
  return verifyType(*this, "result", getResult(),
                    getRepeatedType(getInput(), getAxis(), getTimes()));
}

LogicalResult RepeatKvOp::reifyResultShapes(OpBuilder &builder,
                                            ReifiedRankedShapedTypeDims &shapes) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, getLoc(), getInput());
  const Value heads = getValueOrCreateConstantIndexOp(builder, getLoc(), sizes[getAxis()]);
  sizes[getAxis()] = builder.createOrFold<arith::MulIOp>(
      getLoc(), heads, arith::ConstantIndexOp::create(builder, getLoc(), getTimes()));
  reify(builder, getResult(), sizes, shapes);
  return success();
}

//===----------------------------------------------------------------------===//
// MergeOp
//===----------------------------------------------------------------------===//

SmallVector<int> MergeOp::getRowDims() {
  const Layout layout = getLayout().getValue().result;
  if (layout.isPacked())
    return {layout.head, layout.sequence};
  return {layout.batch, layout.head, layout.sequence};
}

LogicalResult MergeOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                        ValueRange operands, DictionaryAttr attributes,
                                        OpaqueProperties properties, RegionRange regions,
                                        SmallVectorImpl<Type> &types) {
  // (parts)
  Adaptor op(operands, attributes, properties, regions);
  if (op.getOutputs().empty() || op.getOutputs().size() != op.getLses().size())
    return emitOptionalError(loc, "a merge needs one or more outputs and an lse for each, not ",
                             op.getOutputs().size(), " and ", op.getLses().size());
  types.append({op.getOutputs().front().getType(), op.getLses().front().getType()});
  return success();
}

LogicalResult MergeOp::verify() {
  // (parts)
  for (auto [output, lse] : llvm::zip(getOutputs(), getLses()))
    if (output.getType() != getOutput().getType() || lse.getType() != getLse().getType())
      return emitOpError() << "cannot merge " << getOutput().getType() << " and "
                           << getLse().getType() << " with " << output.getType() << " and "
                           << lse.getType();
  // (part-shape)
  const Layout layout = getLayout().getValue().result;
  const ArrayRef<int64_t> shape = getShape(getOutput());
  if (static_cast<int>(shape.size()) != layout.getRank())
    return emitOpError() << getOutput().getType() << " cannot have layout " << layout.str();
  const auto rows = llvm::map_to_vector(getRowDims(), [&](int dim) { return shape[dim]; });
  if (failed(verifyType(*this, "lse", getLse(), withShape(getLse(), rows))))
    return failure();
  if (!getSinks() || getShape(getSinks())[0] == 1)
    return success();
  return verifyType(*this, "sinks", getSinks(), withShape(getSinks(), {shape[layout.head]}));
}

LogicalResult MergeOp::reifyResultShapes(OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
  for (Value part : {getOutputs().front(), getLses().front()})
    shapes.push_back(tensor::getMixedSizes(builder, getLoc(), part));
  return success();
}

//===----------------------------------------------------------------------===//
// CacheAppendOp
//===----------------------------------------------------------------------===//

static OpOperand *findClause(CacheAppendOp op, StringRef clause) {
  for (OpOperand &operand : op.getClausesMutable())
    if (getClause(operand.get().getType()) == clause)
      return &operand;
  return nullptr;
}

static Value valueOf(OpOperand *operand) { return operand ? operand->get() : Value(); }

Value CacheAppendOp::getStarts() { return valueOf(findClause(*this, "starts")); }
Value CacheAppendOp::getScale() { return valueOf(findClause(*this, "scale")); }
Value CacheAppendOp::getScales() { return valueOf(findClause(*this, "scales_into")); }

SmallVector<OpOperand *, 2> CacheAppendOp::getPools() {
  SmallVector<OpOperand *, 2> pools = {&getCacheMutable(), findClause(*this, "scales_into")};
  llvm::erase(pools, nullptr);
  return pools;
}

/// The types of the results.
static SmallVector<Type, 2> getPoolTypes(Value cache, Value scales) {
  SmallVector<Type, 2> types;
  for (Value pool : {cache, scales})
    if (pool && isa<TensorType>(pool.getType()))
      types.push_back(pool.getType());
  return types;
}

void CacheAppendOp::build(OpBuilder &builder, OperationState &state, Value tokens, Value cache,
                          Value pageTable, Value lengths, Value starts, Layout tokenLayout,
                          Layout cacheLayout, Value scale) {
  SmallVector<Value, 2> clauses = {starts, scale};
  llvm::erase(clauses, Value());
  const bool isPool = scale && getClause(scale.getType()) == "scales_into";
  const Layouts layouts{tokenLayout, cacheLayout, cacheLayout, tokenLayout};
  build(builder, state, getPoolTypes(cache, isPool ? scale : Value()), tokens, cache, pageTable,
        lengths, clauses, LayoutAttr::get(builder.getContext(), layouts));
}

void CacheAppendOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addEffects(*this, getPools(), effects);
}

LogicalResult CacheAppendOp::reifyResultShapes(OpBuilder &builder,
                                               ReifiedRankedShapedTypeDims &shapes) {
  for (OpOperand *pool : getPools())
    if (isa<TensorType>(pool->get().getType()))
      shapes.push_back(tensor::getMixedSizes(builder, getLoc(), pool->get()));
  return success();
}

LogicalResult CacheAppendOp::verify() {
  // (one-kind)
  const ShapedType tokens = getTokens().getType(), cache = getCache().getType();
  for (Type type : getOperandTypes())
    if (isa<MemRefType>(type) != isa<MemRefType>(cache))
      return emitOpError() << "cannot mix " << type << " with a cache of type " << cache;
  if (const auto pools = getPoolTypes(getCache(), getScales());
      !llvm::equal(getResultTypes(), pools))
    return emitOpError() << "must return its cache, " << cache
                         << (getScales() ? ", and scales" : "") << ", just if that is a tensor";
  // (element-type)
  if (quantizes() && (cache.getElementTypeBitWidth() != 8 || tokens.getElementTypeBitWidth() == 8))
    return emitOpError() << "cannot write " << tokens.getElementType() << " into a cache of "
                         << cache.getElementType();
  // (scales)
  const bool isScaled = getScale() || getScales();
  if (getClauses().size() != size_t{isScaled} + static_cast<bool>(getStarts()))
    return emitOpError("takes 'starts' once, and at most one of 'scale' and 'scales_into'");
  if (isScaled && !quantizes())
    return emitOpError() << "copies " << tokens.getElementType() << ", and so takes no scale";
  // (layout-rank)
  const Layout from = getTokenLayout(), to = getCacheLayout();
  for (auto [type, layout] : {std::pair(tokens, from), std::pair(cache, to)})
    if (type.getRank() != layout.getRank())
      return emitOpError() << type << " cannot have layout " << layout.str();
  if (from.isPacked() != static_cast<bool>(getStarts()))
    return emitOpError() << "tokens of layout " << from.str()
                         << (from.isPacked() ? " need" : " take no") << " starts";
  // (same-size)
  const int64_t batch =
      getStarts() ? addSizes(getShape(getStarts())[0], -1) : tokens.getDimSize(from.batch);
  for (auto [extent, size, name, other] :
       {std::tuple("head count", tokens.getDimSize(from.head), "cache", cache.getDimSize(to.head)),
        std::tuple("width", tokens.getDimSize(from.width), "cache", cache.getDimSize(to.width)),
        std::tuple("batch size", batch, "page_table", getShape(getPageTable())[0]),
        std::tuple("batch size", batch, "lengths", getShape(getLengths())[0])})
    if (failed(verifyCompatibleDims({size, other})))
      return emitOpError() << extent << " is " << size << " in the tokens, but " << other << " in "
                           << name;
  const int64_t heads = cache.getDimSize(to.head);
  if (getScale() && getShape(getScale())[0] != 1)
    return verifyType(*this, "scale", getScale(), withShape(getScale(), heads));
  if (getScales())
    return verifyType(
        *this, "scales", getScales(),
        withShape(getScales(), {cache.getDimSize(to.batch), heads, cache.getDimSize(to.sequence)}));
  return success();
}
