// How flash ops take part in one-shot bufferization, and --flash-add-destinations.
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Transforms/Emitter.h"
#include "flash/Transforms/Passes.h"

#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash {
#define GEN_PASS_DEF_ADDDESTINATIONSPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::flash;

/// The operand whose buffer holds the result, or null if it needs a new one.
static OpOperand *getDestination(OpResult result) {
  auto choose = [](unsigned index, ArrayRef<MutableOperandRange> destinations) {
    return destinations[index].empty() ? nullptr : &destinations[index][0];
  };
  const unsigned number = result.getResultNumber();
  return llvm::TypeSwitch<Operation *, OpOperand *>(result.getOwner())
      .Case<AttentionOp, VarlenAttentionOp, PagedAttentionOp>([&](auto op) {
        return choose(number, {op.getOutputDestinationMutable(), op.getLseDestinationMutable(),
                               op.getProbabilitiesDestinationMutable()});
      })
      .Case([&](AttentionGradOp op) {
        return choose(op.getGradSinks() == result ? 4 : number,
                      {op.getQueryDestinationMutable(), op.getKeyDestinationMutable(),
                       op.getValueDestinationMutable(), op.getBiasDestinationMutable(),
                       op.getSinksDestinationMutable()});
      })
      .Case([](CacheAppendOp op) { return &op.getCacheMutable(); })
      .Default(nullptr);
}

static OpResult getTiedResult(OpOperand &operand) {
  for (OpResult result : operand.getOwner()->getOpResults())
    if (getDestination(result) == &operand)
      return result;
  return nullptr;
}

/// Whether a destination may keep some of its contents: packed tokens that no sequence owns, or a
/// bias past the bounds.
static bool isPartlyWritten(const AttentionCall &call) {
  return call.operands.queryStarts || (call.gradients && call.operands.keyStarts);
}

/// Once bufferization has begun, only an allocation has a known layout, and a tensor.empty none.
static void addDestinations(RewriterBase &rewriter, Operation *op, bool allocate) {
  Emitter emit(rewriter, op);
  AttentionCall call(op);
  auto provide = [&](Value &destination, Value result) {
    if (destination || !result)
      return;
    destination = emit.emptyLike(cast<OpResult>(result));
    auto empty = destination.getDefiningOp<tensor::EmptyOp>();
    if (allocate)
      destination = rewriter.replaceOpWithNewOp<AllocTensorOp>(empty, empty.getType(),
                                                               empty.getDynamicSizes());
    if (call.gradients && isPartlyWritten(call))
      destination =
          linalg::FillOp::create(emit, emit.zero(getElementTypeOrSelf(result)), destination)
              .getResult(0);
  };
  rewriter.setInsertionPoint(op);
  if (auto gradient = dyn_cast<AttentionGradOp>(op)) {
    GradientOperands gradients = gradient.getGradientOperands();
    provide(gradients.queryDestination, op->getResult(0));
    provide(gradients.keyDestination, op->getResult(1));
    provide(gradients.valueDestination, op->getResult(2));
    provide(gradients.biasDestination, gradient.getGradBias());
    provide(gradients.sinksDestination, gradient.getGradSinks());
    call.gradients = gradients;
  } else {
    auto forward = cast<AttentionOpInterface>(op);
    provide(call.operands.outputDestination, forward.getOutput());
    provide(call.operands.lseDestination, forward.getLse());
    provide(call.operands.probabilitiesDestination, forward.getProbabilities());
  }
  rewriter.replaceOp(op, call.rebuild(emit));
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
    return !isAttentionCall(op) || !getTiedResult(operand) || isPartlyWritten(AttentionCall(op));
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

struct AddDestinationsPass : flash::impl::AddDestinationsPassBase<AddDestinationsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](Operation *op) {
      if (isAttentionCall(op) && !llvm::all_of(op->getOpResults(), getDestination))
        addDestinations(rewriter, op, /*allocate=*/false);
    });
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
    attach<DecomposingModel, IndexTokensOp, UnpadOp, PadOp, MergeOp>(context);
    RepeatKvOp::attachInterface<RepeatKvModel>(*context);
    context->loadDialect<cf::ControlFlowDialect, linalg::LinalgDialect, math::MathDialect,
                         memref::MemRefDialect, scf::SCFDialect>();
  });
}
