//   %b = shard.all_to_all %a   =>   %source = bufferization.to_buffer %a
//                                   %target = memref.alloc
//                                   %status = func.call @flash_collective(%source, %target)
//                                   cf.assert %status >= 0
//                                   %b = bufferization.to_tensor %target
//
// The C function takes pointers, which deallocation cannot follow. The small function around it
// keeps both buffers in use for as long as the call.
#include "flash/Conversion/Passes.h"
#include "flash/Dialect/Emitter.h"
#include "flash/Dialect/Marks.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"

namespace mlir::flash {
#define GEN_PASS_DEF_TOMPIPASS
#include "flash/Conversion/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

namespace {

/// A function of flashmpi.h, and the axes along which its buffers hold every rank's piece.
struct Collective {
  StringRef name;
  std::optional<int64_t> splitDim, joinDim;
};

std::optional<Collective> describe(Operation *op) {
  if (op->getNumOperands() != 1 || !isa<RankedTensorType>(op->getOperand(0).getType()))
    return std::nullopt;
  if (auto trade = dyn_cast<shard::AllToAllOp>(op); trade && !trade.getGridAxes().empty())
    return Collective{"flashmpi_all_to_all", trade.getSplitAxis().getSExtValue(),
                      trade.getConcatAxis().getSExtValue()};
  if (auto gather = dyn_cast<shard::AllGatherOp>(op); gather && !gather.getGridAxes().empty())
    return Collective{"flashmpi_all_gather", {}, gather.getGatherAxis().getSExtValue()};
  if (auto sum = dyn_cast<shard::AllReduceOp>(op);
      sum && !sum.getGridAxes().empty() && sum.getReduction() == shard::ReductionKind::Sum &&
      sum.getType() == sum.getInput().getType() && getElementTypeOrSelf(sum.getType()).isF32())
    return Collective{"flashmpi_all_sum"};
  return std::nullopt;
}

MemRefType getContiguousType(Type tensor) {
  return MemRefType::get(cast<ShapedType>(tensor).getShape(), getElementTypeOrSelf(tensor));
}

class Lowering {
public:
  Lowering(ModuleOp module, int64_t ranks) : module(module), symbols(module), ranks(ranks) {}

  LogicalResult lower(Operation *op) {
    Emitter emit(OpBuilder(op), op);
    Value result;
    if (isa<shard::ProcessLinearIndexOp>(op))
      result = emit.toIndex(checked(emit, callLibrary(emit, "flashmpi_rank", {})));
    else if (const std::optional<Collective> collective = describe(op))
      result = emitCollective(emit, op, *collective);
    else
      return op->emitOpError("is not one of the exchanges that libflashmpi makes");
    op->getResult(0).replaceAllUsesWith(result);
    op->erase();
    return success();
  }

private:
  Value callLibrary(Emitter &emit, StringRef name, SmallVector<Value> arguments) {
    arguments.insert(arguments.begin(), arith::ConstantIntOp::create(emit, ranks, 32));
    auto callee = symbols.lookup<LLVM::LLVMFuncOp>(name);
    if (!callee) {
      OpBuilder detached(emit.getContext());
      const auto types = llvm::to_vector(ValueRange(arguments).getTypes());
      callee = LLVM::LLVMFuncOp::create(detached, module.getLoc(), name,
                                        LLVM::LLVMFunctionType::get(emit.getI32Type(), types));
      symbols.insert(callee);
    }
    return LLVM::CallOp::create(emit, callee, arguments).getResult();
  }

  static Value checked(Emitter &emit, Value status) {
    const Value ok = emit.atMost(emit.zero(status.getType()), status);
    cf::AssertOp::create(emit, ok, "the ranks cannot work together")
        ->setAttr(kLastErrorAttrName, emit.getStringAttr("flashmpi_last_error"));
    return status;
  }

  Value emitCollective(Emitter &emit, Operation *op, const Collective &collective) {
    const Value input = op->getOperand(0);
    const Value source = bufferization::ToBufferOp::create(emit, getContiguousType(input.getType()),
                                                           input, /*read_only=*/true);
    const Type type = op->getResult(0).getType();
    const MemRefType targetType = getContiguousType(type);
    SmallVector<Value> sizes;
    for (const int64_t dim : llvm::seq(targetType.getRank())) {
      if (!targetType.isDynamicDim(dim))
        continue;
      const Value size =
          emit.mul(emit.dim(source, dim), emit.index(dim == collective.joinDim ? ranks : 1));
      sizes.push_back(emit.div(size, emit.index(dim == collective.splitDim ? ranks : 1)));
    }
    const Value target =
        memref::AllocOp::create(emit, targetType, sizes, emit.getI64IntegerAttr(64));

    const SmallVector<Value> buffers = {source, target};
    checked(emit,
            func::CallOp::create(emit, getWrapper(op, collective, TypeRange(buffers)), buffers)
                .getResult(0));
    return bufferization::ToTensorOp::create(emit, type, target, /*restrict=*/true,
                                             /*writable=*/true);
  }

  func::FuncOp getWrapper(Operation *op, const Collective &collective, TypeRange buffers) {
    Emitter emit(OpBuilder(op), op);
    const FunctionType type = emit.getFunctionType(buffers, emit.getI32Type());
    func::FuncOp &wrapper =
        wrappers[{type, collective.splitDim.value_or(-1), collective.joinDim.value_or(-1)}];
    if (wrapper)
      return wrapper;
    wrapper = func::FuncOp::create(op->getLoc(), "flash_collective", type);
    wrapper.setPrivate();
    wrapper.setNoInline(true);
    symbols.insert(wrapper);
    emit.setInsertionPointToStart(wrapper.addEntryBlock());

    const auto addressOf = [&](Value buffer) -> Value {
      const Value address = memref::ExtractAlignedPointerAsIndexOp::create(emit, buffer);
      return LLVM::IntToPtrOp::create(emit, emit.getType<LLVM::LLVMPointerType>(),
                                      emit.convert(address, emit.getI64Type()));
    };
    // The bytes that the axes from `first` on span, for each of `parts`.
    const auto bytesFrom = [&](Value buffer, int64_t first, int64_t parts) {
      Value bytes = emit.index(DataLayout(module).getTypeSize(getElementTypeOrSelf(buffer)));
      for (const int64_t dim : llvm::seq(first, cast<MemRefType>(buffer.getType()).getRank()))
        bytes = emit.mul(bytes, emit.dim(buffer, dim));
      return emit.convert(emit.div(bytes, emit.index(parts)), emit.getI64Type());
    };
    const Value source = wrapper.getArgument(0), target = wrapper.getArgument(1);
    SmallVector<Value> arguments = {addressOf(source), addressOf(target),
                                    bytesFrom(source, 0, collective.splitDim ? ranks : 1)};
    if (collective.splitDim)
      arguments.push_back(bytesFrom(source, *collective.splitDim, ranks));
    if (collective.joinDim)
      arguments.push_back(bytesFrom(target, *collective.joinDim, ranks));
    func::ReturnOp::create(emit, callLibrary(emit, collective.name, arguments));
    return wrapper;
  }

  ModuleOp module;
  SymbolTable symbols;
  int64_t ranks;
  DenseMap<std::tuple<Type, int64_t, int64_t>, func::FuncOp> wrappers;
};

struct ToMpiPass : flash::impl::ToMpiPassBase<ToMpiPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto grid = module.lookupSymbol<shard::GridOp>(kGridName);
    if (!grid)
      return;
    if (grid.getRank() != 1 || grid.getShape()[0] < 1) {
      grid.emitOpError("must have one axis, of a static size");
      return signalPassFailure();
    }
    const int64_t ranks = grid.getShape()[0];

    SmallVector<Operation *> users;
    module.walk([&](Operation *op) {
      if (op->getDialect() == grid->getDialect() &&
          op->getAttr("grid") == FlatSymbolRefAttr::get(grid))
        users.push_back(op);
    });
    Lowering lowering(module, ranks);
    for (Operation *user : users)
      if (failed(lowering.lower(user)))
        return signalPassFailure();
    grid.erase();
    if (!users.empty())
      module->setAttr(kRanksAttrName, Builder(module).getI64IntegerAttr(ranks));
  }
};

} // namespace
