// How flash ops take part in one-shot bufferization.
#include "Destinations.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"
#include "flash/Dialect/ProblemKind.h"
#include "flash/Transforms/Passes.h"

#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::flash;

static OpResult getTiedResult(OpOperand &operand) {
  for (OpResult result : operand.getOwner()->getOpResults())
    if (getDestination(result) == &operand)
      return result;
  return nullptr;
}

namespace {

/// Every operand is read where it lies, through whatever strides it has. Only a destination is
/// written, and any other result is a new contiguous buffer.
template <typename Model, typename OpTy>
class BaseModel : public BufferizableOpInterface::ExternalModel<Model, OpTy> {
  BaseModel() = default;
  friend Model;

public:
  bool bufferizesToAllocation(Operation *, Value value) const {
    return !getDestination(cast<OpResult>(value));
  }

  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand, const AnalysisState &) const {
    const OpResult result = getTiedResult(operand);
    return !result || !isAttentionCall(op) || isPartlyWritten(result);
  }

  bool bufferizesToMemoryWrite(Operation *, OpOperand &operand, const AnalysisState &) const {
    return static_cast<bool>(getTiedResult(operand));
  }

  AliasingValueList getAliasingValues(Operation *, OpOperand &operand,
                                      const AnalysisState &) const {
    if (OpResult result = getTiedResult(operand))
      return {{result, BufferRelation::Equivalent}};
    return {};
  }

  FailureOr<BufferLikeType> getBufferType(Operation *op, Value value,
                                          const BufferizationOptions &options,
                                          const BufferizationState &state,
                                          SmallVector<Value> &stack) const {
    if (OpOperand *destination = getDestination(cast<OpResult>(value)))
      return bufferization::getBufferType(destination->get(), options, state, stack);
    auto type = cast<TensorType>(value.getType());
    const std::optional<Attribute> space = options.defaultMemorySpaceFn(type);
    if (!space)
      return op->emitOpError("needs a destination, since there is no default memory space");
    return cast<BufferLikeType>(getMemRefTypeWithStaticIdentityLayout(type, *space));
  }
};

/// The same op on memrefs. Attention that lacks a destination first gets one.
template <typename OpTy>
struct InPlaceModel : BaseModel<InPlaceModel<OpTy>, OpTy> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options, BufferizationState &state) const {
    if (!llvm::all_of(op->getOpResults(), getDestination)) {
      addDestinations(rewriter, op, /*allocate=*/true);
      return success();
    }
    SmallVector<Value> operands(op->getOperands());
    for (Value &operand : operands) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      const FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
      if (failed(buffer))
        return failure();
      operand = *buffer;
    }
    SmallVector<Value> results;
    for (OpResult result : op->getOpResults())
      results.push_back(operands[getDestination(result)->getOperandNumber()]);

    OperationState onBuffers(op->getLoc(), op->getName(), operands, TypeRange(),
                             op->getDiscardableAttrDictionary().getValue());
    onBuffers.getOrAddProperties<typename OpTy::Properties>() = cast<OpTy>(op).getProperties();
    for (Region &region : op->getRegions()) {
      IRMapping copies;
      region.cloneInto(onBuffers.addRegion(), copies);
    }
    rewriter.create(onBuffers);
    replaceOpWithBufferizedValues(rewriter, op, results);
    return success();
  }
};

/// The decomposition writes only tensors of its own, so it bufferizes with no further analysis.
template <typename OpTy>
struct DecomposingModel : BaseModel<DecomposingModel<OpTy>, OpTy> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter, const BufferizationOptions &,
                          BufferizationState &) const {
    return decompose(rewriter, op);
  }
};

/// flash.unpad and flash.pad, into a new buffer. What the runtime cannot move is decomposed.
template <typename OpTy>
struct PaddingModel : BaseModel<PaddingModel<OpTy>, OpTy> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options, BufferizationState &state) const {
    if (!findMovedBytes(op))
      return decompose(rewriter, op);
    const OpResult result = op->getOpResult(0);
    const auto type = bufferization::getBufferType(result, options, state);
    const auto sizes = reifyShapeOfResult(rewriter, op, 0);
    const FailureOr<Value> source = getBuffer(rewriter, op->getOperand(0), options, state);
    const FailureOr<Value> table = getBuffer(rewriter, op->getOperand(1), options, state);
    if (failed(type) || failed(sizes) || failed(source) || failed(table))
      return failure();
    const FailureOr<Value> buffer = options.createAlloc(
        rewriter, op->getLoc(), cast<MemRefType>(*type), decomposeMixedValues(*sizes).second);
    if (failed(buffer))
      return failure();
    OpTy::create(rewriter, op->getLoc(), Type(), *source, *table, *buffer,
                 cast<OpTy>(op).getAxesAttr());
    replaceOpWithBufferizedValues(rewriter, op, *buffer);
    return success();
  }
};

/// A single head becomes a read-only view of stride 0.
struct RepeatKvModel : BaseModel<RepeatKvModel, RepeatKvOp> {
  static bool isView(Operation *op) { return cast<RepeatKvOp>(op).hasSingleHead(); }

  bool bufferizesToAllocation(Operation *op, Value) const { return !isView(op); }
  bool isWritable(Operation *op, Value, const AnalysisState &) const { return !isView(op); }

  AliasingValueList getAliasingValues(Operation *op, OpOperand &, const AnalysisState &) const {
    if (isView(op))
      return {{op->getOpResult(0), BufferRelation::Unknown}};
    return {};
  }

  FailureOr<BufferLikeType> getBufferType(Operation *op, Value value,
                                          const BufferizationOptions &options,
                                          const BufferizationState &state,
                                          SmallVector<Value> &stack) const {
    if (!isView(op))
      return BaseModel::getBufferType(op, value, options, state, stack);
    const FailureOr<BufferLikeType> input =
        bufferization::getBufferType(op->getOperand(0), options, state, stack);
    if (failed(input))
      return failure();
    auto buffer = cast<MemRefType>(*input);
    auto [strides, offset] = buffer.getStridesAndOffset();
    strides[cast<RepeatKvOp>(op).getAxis()] = 0;
    return cast<BufferLikeType>(MemRefType::get(
        cast<ShapedType>(value.getType()).getShape(), buffer.getElementType(),
        StridedLayoutAttr::get(op->getContext(), offset, strides), buffer.getMemorySpace()));
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options, BufferizationState &state) const {
    if (!isView(op))
      return decompose(rewriter, op);
    auto repeat = cast<RepeatKvOp>(op);
    const auto type = bufferization::getBufferType(repeat.getResult(), options, state);
    const FailureOr<Value> input = getBuffer(rewriter, repeat.getInput(), options, state);
    const auto sizes = reifyShapeOfResult(rewriter, op, 0);
    if (failed(type) || failed(input) || failed(sizes))
      return failure();
    auto metadata = memref::ExtractStridedMetadataOp::create(rewriter, op->getLoc(), *input);
    SmallVector<OpFoldResult> strides = metadata.getConstifiedMixedStrides();
    strides[repeat.getAxis()] = rewriter.getIndexAttr(0);
    replaceOpWithNewBufferizedOp<memref::ReinterpretCastOp>(
        rewriter, op, cast<MemRefType>(*type), *input, metadata.getConstifiedMixedOffset(), *sizes,
        strides);
    return success();
  }
};

} // namespace

template <template <typename> class Model, typename... Ops>
static void attach(MLIRContext *context) {
  (Ops::template attachInterface<Model<Ops>>(*context), ...);
}

void flash::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FlashDialect *) {
    attach<InPlaceModel, AttentionOp, VarlenAttentionOp, PagedAttentionOp, AttentionGradOp,
           CacheAppendOp>(context);
    attach<PaddingModel, UnpadOp, PadOp>(context);
    attach<DecomposingModel, IndexTokensOp, MergeOp>(context);
    RepeatKvOp::attachInterface<RepeatKvModel>(*context);
    Emitter::loadDialects(context);
  });
}
