//   %out = flash.attention %q, %k, %v
//
//     =>   %words = <the runtime's parameter struct, as a tensor of i64 with no pointer set>
//          %slots = <for each array below, the word that takes its address>
//          %flat = call @flashrt.forward_v1_f32_f32_f32_to_f32(%words, %slots, %q, %k, %v, %into)
//
// All that the kernel needs to know is in the struct, so a host's side of the call does not change
// when attention gains an operand or an option.
#include "ParamsWriter.h"
#include "flash/Conversion/Passes.h"
#include "flash/Dialect/Functions.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "flash/Transforms/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::flash {
#define GEN_PASS_DEF_TOCALLSPASS
#include "flash/Conversion/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

constexpr size_t kWordBytes = 8;

static RankedTensorType getFlatType(Type element) {
  return RankedTensorType::get(ShapedType::kDynamic, element);
}

/// One group that holds every axis.
static SmallVector<ReassociationIndices> getAllAxes(ShapedType type) {
  return {llvm::to_vector<2>(llvm::seq(type.getRank()))};
}

/// The tensor's elements in row-major order, with booleans as bytes.
static Value flatten(Emitter &emit, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getElementType().isInteger(1)) {
    type = type.clone(emit.getI8Type());
    const Value bytes =
        emit.empty(tensor::getMixedSizes(emit, emit.getLoc(), tensor), emit.getI8Type());
    tensor = emit.generic(Access::identity(tensor), Access::identity(bytes), [&](ValueRange x) {
      return arith::ExtUIOp::create(emit, emit.getI8Type(), x[0]);
    });
  }
  if (type.getRank() == 0)
    tensor = tensor::ExpandShapeOp::create(emit, type.clone(ArrayRef<int64_t>{1}), tensor,
                                           ArrayRef<ReassociationIndices>());
  else if (type.getRank() > 1)
    tensor = tensor::CollapseShapeOp::create(emit, tensor, getAllAxes(type));
  return emit.createOrFold<tensor::CastOp>(getFlatType(type.getElementType()), tensor);
}

/// The inverse, for a result that was written into `destination`.
static Value unflatten(Emitter &emit, Value flat, Value destination) {
  auto type = cast<RankedTensorType>(destination.getType());
  if (type.hasStaticShape())
    flat = tensor::CastOp::create(emit, type.clone(ArrayRef(type.getNumElements())), flat);
  if (type.getRank() == 1)
    return flat;
  return tensor::ExpandShapeOp::create(emit, type, flat, getAllAxes(type),
                                       tensor::getMixedSizes(emit, emit.getLoc(), destination));
}

namespace {

/// Structs laid end to end in little-endian words.
class Words : public StructBuilder {
public:
  explicit Words(Emitter &emit) : emit(emit) {}

  void beginStruct(size_t size) {
    start = words.size();
    words.append(size / kWordBytes, emit.zero(emit.getI64Type()));
  }

  void store(size_t offset, Value scalar) override {
    const Type bits = emit.getIntegerType(scalar.getType().getIntOrFloatBitWidth());
    Value field = emit.createOrFold<arith::BitcastOp>(bits, scalar);
    if (!bits.isInteger(64))
      field = emit.createOrFold<arith::ExtUIOp>(emit.getI64Type(), field);
    const Value shift = arith::ConstantIntOp::create(emit, 8 * (offset % kWordBytes), 64);
    Value &word = words[start + offset / kWordBytes];
    word = emit.createOrFold<arith::OrIOp>(emit.createOrFold<arith::ShLIOp>(field, shift), word);
  }

  SmallVector<OpFoldResult> pointAt(size_t offset, Value tensor) override {
    // Values that are a corner of the keys are passed as the keys, since flattening would copy
    // them.
    if (auto slice = tensor.getDefiningOp<tensor::ExtractSliceOp>();
        slice && start == 0 && offset == offsetof(flashrt_attention_params, value) &&
        slice.getSource() == arrays.lookup(offsetof(flashrt_attention_params, key)) &&
        slice.hasZeroOffset() && slice.hasUnitStride())
      tensor = slice.getSource();
    arrays[offset + start * kWordBytes] = tensor;
    SmallVector<OpFoldResult> strides(cast<ShapedType>(tensor.getType()).getRank());
    Value stride = emit.index(1);
    for (const int64_t dim : llvm::reverse(llvm::seq<int64_t>(strides.size()))) {
      strides[dim] = getAsOpFoldResult(stride);
      stride = emit.mul(stride, emit.dim(tensor, dim));
    }
    return strides;
  }

  /// A constant, into which the words that depend on dynamic sizes are inserted.
  Value toTensor() const {
    const auto known = [](Value word) { return getConstantIntValue(word).value_or(0); };
    Value tensor =
        arith::ConstantOp::create(emit, emit.getI64TensorAttr(llvm::map_to_vector(words, known)));
    for (auto [index, word] : llvm::enumerate(words))
      if (!getConstantIntValue(word))
        tensor = tensor::InsertOp::create(emit, word, tensor, emit.index(index));
    return tensor;
  }

  /// By the distance of their pointers from the first word, in bytes.
  llvm::MapVector<size_t, Value> arrays;

private:
  Emitter &emit;
  SmallVector<Value> words;
  size_t start = 0;
};

class ToCallsPass : public flash::impl::ToCallsPassBase<ToCallsPass> {
public:
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<func::FuncDialect>();
    createDecomposePass()->getDependentDialects(registry);
  }

  void runOnOperation() override {
    const FailureOr<flashrt_device> deviceId = parseDevice(&getContext(), device);
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      if (isa_and_present<FlashDialect>(op->getDialect()) && !isAttentionCall(op) &&
          !isa<ReadOp, flash::YieldOp>(op))
        ops.push_back(op);
    });
    IRRewriter rewriter(&getContext());
    OpPassManager preparation(ModuleOp::getOperationName());
    preparation.addPass(createAddDestinationsPass());
    if (failed(deviceId) ||
        llvm::any_of(ops, [&](Operation *op) { return failed(decompose(rewriter, op)); }) ||
        failed(runPipeline(preparation, getOperation())))
      return signalPassFailure();

    SymbolTableCollection symbols;
    for (Operation *op : findAttentionCalls(getOperation()))
      if (failed(lower(op, *deviceId, symbols)))
        return signalPassFailure();
  }

private:
  static LogicalResult lower(Operation *op, flashrt_device device, SymbolTableCollection &symbols) {
    if (op->getNumResults() == 0)
      return op->emitOpError("is on memrefs; use --flash-to-runtime");
    if (llvm::any_of(op->getRegions(), [](Region &region) { return !region.empty(); }))
      return op->emitOpError("has a score or mask function, whose code a call cannot carry; run "
                             "--flash-legalize with withhold=score-function,mask-function");
    Emitter emit(OpBuilder(op), op);
    emitSizeChecks(emit, op);
    const AttentionCall call(op);
    Words words(emit);
    words.beginStruct(sizeof(flashrt_attention_params));
    writeParams(emit, words, call, {device});
    if (call.gradients) {
      words.beginStruct(sizeof(flashrt_attention_gradients));
      writeGradients(emit, words, call);
    }

    // The inputs come first, and then a destination for each result.
    const auto pointerOf = [&](OpResult result) {
      const OperandRow &row = *getResultRow(result);
      return (row.isInGradients() ? sizeof(flashrt_attention_params) : 0) + row.offset +
             offsetof(flashrt_view, data);
    };
    const SmallVector<size_t> written = llvm::map_to_vector(op->getOpResults(), pointerOf);
    std::string name = call.gradients ? "flashrt.backward_v1" : "flashrt.forward_v1";
    SmallVector<Value> arrays;
    SmallVector<int64_t> slots;
    const auto pass = [&](size_t pointer) {
      arrays.push_back(flatten(emit, words.arrays[pointer]));
      slots.push_back(pointer / kWordBytes);
      llvm::raw_string_ostream(name) << '_' << getElementTypeOrSelf(arrays.back());
    };
    for (const size_t pointer : llvm::make_first_range(words.arrays))
      if (!llvm::is_contained(written, pointer))
        pass(pointer);
    name += "_to";
    llvm::for_each(written, pass);

    SmallVector<Value> arguments = {
        flatten(emit, words.toTensor()),
        flatten(emit, arith::ConstantOp::create(emit, emit.getI64TensorAttr(slots)))};
    arguments.append(arrays);
    const FunctionType type = emit.getFunctionType(ValueRange(arguments),
                                                   ValueRange(arguments).take_back(written.size()));
    SymbolTable &table = symbols.getSymbolTable(op->getParentOfType<ModuleOp>());
    if (!table.lookup(name)) {
      auto declaration = func::FuncOp::create(UnknownLoc::get(op->getContext()), name, type);
      declaration.setPrivate();
      table.insert(declaration);
    }
    auto callee = table.lookup<func::FuncOp>(name);
    if (!callee || callee.getFunctionType() != type)
      return op->emitOpError() << "needs the symbol @" << name << ", which names something else";

    const ValueRange flat = func::CallOp::create(emit, callee, arguments).getResults();
    for (auto [result, values, pointer] : llvm::zip_equal(op->getResults(), flat, written))
      result.replaceAllUsesWith(emit.createOrFold<tensor::CastOp>(
          result.getType(), unflatten(emit, values, words.arrays[pointer])));
    op->erase();
    return success();
  }
};

} // namespace
