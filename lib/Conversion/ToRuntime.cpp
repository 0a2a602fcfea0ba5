//   flash.attention %q, %k, %v into(%out)   =>   cf.assert <dynamic sizes agree>
//                                                %params = llvm.alloca, llvm.store ...
//                                                %status = llvm.call @flashrt_attention_forward
//                                                cf.assert %status == 0 {flash.last_error}
#include "BindFunctions.h"
#include "ParamsWriter.h"
#include "flash/Conversion/Passes.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/ProblemKind.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "flashrt/tokens.h"

#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include <map>

namespace mlir::flash {
#define GEN_PASS_DEF_TORUNTIMEPASS
#include "flash/Conversion/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

/// The argument of the function around `op` that has the attribute, or null.
static Value findArgument(Operation *op, StringRef attrName) {
  if (auto function = op->getParentOfType<FunctionOpInterface>())
    for (BlockArgument argument : function.getArguments())
      if (function.getArgAttr(argument.getArgNumber(), attrName))
        return argument;
  return nullptr;
}

static bool isByteBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && buffer.getRank() == 1 && buffer.getElementType().isInteger(8) &&
         buffer.isLastDimUnitStride();
}

/// Calls a C function, which the nearest module declares from now on.
static FailureOr<Value> emitCall(Emitter &emit, ModuleOp module, StringRef name, Type result,
                                 ValueRange arguments) {
  const FailureOr<LLVM::LLVMFuncOp> callee =
      LLVM::lookupOrCreateFn(emit, module, name, llvm::to_vector(arguments.getTypes()), result);
  if (failed(callee))
    return failure();
  return LLVM::CallOp::create(emit, *callee, arguments).getResult();
}

/// write(2, reason, strlen(reason)), unless the call succeeded.
static LogicalResult emitPrintReason(Emitter &emit, ModuleOp module, Value succeeded) {
  const OpBuilder::InsertionGuard guard(emit);
  const Value hasFailed = emit.equal(succeeded, emit.zero(emit.getI1Type()));
  emit.setInsertionPointToStart(scf::IfOp::create(emit, hasFailed).thenBlock());
  const Type pointer = LLVM::LLVMPointerType::get(emit.getContext()), size = emit.getI64Type();
  const FailureOr<Value> reason = emitCall(emit, module, "flashrt_last_error", pointer, {});
  if (failed(reason))
    return failure();
  const FailureOr<Value> length = emitCall(emit, module, "strlen", size, *reason);
  if (failed(length))
    return failure();
  const Value standardError = arith::ConstantIntOp::create(emit, 2, 32);
  return emitCall(emit, module, "write", size, {standardError, *reason, *length});
}

namespace {

class ToRuntimePass : public flash::impl::ToRuntimePassBase<ToRuntimePass> {
public:
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    FunctionCompiler::addDependencies(registry);
  }

  LogicalResult initialize(MLIRContext *context) override {
    const FailureOr<flashrt_device> parsed = parseDevice(context, device);
    if (failed(parsed))
      return failure();
    if (deviceBuffers && *parsed != FLASHRT_DEVICE_CUDA)
      return emitError(UnknownLoc::get(context))
             << "device-buffers needs device=cuda, not " << device.getValue();
    deviceId = *parsed;
    return success();
  }

  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isa_and_present<FlashDialect>(op->getDialect()))
        return WalkResult::advance();
      ops.push_back(op);
      return WalkResult::skip();
    });
    Compilers compilers;
    for (Operation *op : ops)
      if (failed(lower(op, compilers)))
        signalPassFailure();
  }

private:
  using Compilers = std::map<Operation *, FunctionCompiler>; // By module.

  LogicalResult lower(Operation *op, Compilers &compilers) {
    if (op->getNumResults() != 0)
      return op->emitOpError("is on tensors; run --one-shot-bufferize first");
    Emitter emit(OpBuilder(op), op);
    if (failed(isAttentionCall(op) ? emitAttention(emit, op, compilers) : emitMovement(emit, op)))
      return failure();
    op->erase();
    return success();
  }

  FailureOr<Launch> getLaunch(Operation *op) const {
    if (!deviceBuffers)
      return Launch{deviceId};
    const Value stream = findArgument(op, kStreamAttrName);
    if (!stream || stream.getType() != LLVM::LLVMPointerType::get(op->getContext()))
      return op->emitOpError() << "on device buffers needs a stream: give its function an argument "
                               << "of type !llvm.ptr with the attribute " << kStreamAttrName;
    const Value workspace = findArgument(op, kWorkspaceAttrName);
    if (!workspace && (isa<AttentionGradOp>(op) || op->getNumRegions() != 0))
      return op->emitOpError() << "on device buffers needs a workspace: give its function an "
                               << "argument of type memref<?xi8> with the attribute "
                               << kWorkspaceAttrName;
    if (workspace && !isByteBuffer(workspace.getType()))
      return op->emitOpError()
             << "needs a workspace of contiguous bytes, such as memref<?xi8>, not "
             << workspace.getType();
    return Launch{deviceId, stream, workspace};
  }

  LogicalResult emitAttention(Emitter &emit, Operation *op, Compilers &compilers) const {
    FailureOr<Launch> launch = getLaunch(op);
    if (failed(launch))
      return failure();
    emitSizeChecks(emit, op);

    // The struct lives only for the call, so that attention in a loop does not grow the stack.
    const Type pointer = LLVM::LLVMPointerType::get(op->getContext());
    const Value stack = LLVM::StackSaveOp::create(emit, pointer);
    if (auto module = op->getParentOfType<ModuleOp>(); op->getNumRegions() != 0) {
      const FailureOr<Value> functions =
          bindFunctions(emit, compilers.try_emplace(module, module).first->second, op, deviceId);
      if (failed(functions))
        return failure();
      launch->functions = *functions;
    }
    const SmallVector<Value, 2> structs = emitParams(emit, op, *launch);
    if (deviceBuffers && validate &&
        failed(emitCheckedCall(emit, op, "flashrt_attention_validate",
                               {structs.front(), LLVM::ZeroOp::create(emit, pointer)})))
      return failure();
    std::string entry =
        isa<AttentionGradOp>(op) ? "flashrt_attention_backward" : "flashrt_attention_forward";
    if (deviceId == FLASHRT_DEVICE_CUDA && !deviceBuffers)
      entry += "_staged";
    if (failed(emitCheckedCall(emit, op, entry, structs)))
      return failure();
    LLVM::StackRestoreOp::create(emit, stack);
    return success();
  }

  /// flash.cache_append, flash.unpad or flash.pad. Host memory is moved by the host, whichever
  /// device attention is staged to.
  LogicalResult emitMovement(Emitter &emit, Operation *op) const {
    const FailureOr<Launch> launch = deviceBuffers ? getLaunch(op) : Launch{FLASHRT_DEVICE_CPU};
    if (failed(launch))
      return failure();
    for (Type type : op->getOperandTypes())
      if (!cast<MemRefType>(type).isStrided())
        return op->emitOpError() << "needs strided memrefs, not " << type;
    auto append = dyn_cast<CacheAppendOp>(op);
    if (append)
      emitAppendSizeChecks(emit, append);
    else if (!findMovedBytes(op))
      return op->emitOpError()
             << "on memrefs takes integers and floats of 1, 8, 16, 32 or 64 bits, "
             << "in tokens of at most " << FLASHRT_MAX_TOKEN_RANK << " axes";

    const Value stack =
        LLVM::StackSaveOp::create(emit, LLVM::LLVMPointerType::get(op->getContext()));
    const Value params = append ? emitAppendParams(emit, append, *launch, validate)
                                : emitPaddingParams(emit, op, *launch, validate);
    if (failed(
            emitCheckedCall(emit, op, ("flashrt_" + op->getName().stripDialect()).str(), params)))
      return failure();
    LLVM::StackRestoreOp::create(emit, stack);
    return success();
  }

  LogicalResult emitCheckedCall(Emitter &emit, Operation *op, StringRef name,
                                ValueRange arguments) const {
    auto module = op->getParentOfType<ModuleOp>();
    const FailureOr<Value> status = emitCall(emit, module, name, emit.getI32Type(), arguments);
    if (failed(status))
      return failure();
    const Value ok = emit.equal(*status, arith::ConstantIntOp::create(emit, FLASHRT_OK, 32));
    if (printErrors && failed(emitPrintReason(emit, module, ok)))
      return failure();
    cf::AssertOp::create(emit, ok, emit.describe("the runtime failed"))
        ->setAttr(kLastErrorAttrName, emit.getUnitAttr());
    return success();
  }

  flashrt_device deviceId = FLASHRT_DEVICE_CPU;
};

} // namespace
