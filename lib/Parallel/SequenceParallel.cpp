// --flash-sequence-parallel, and the slices that cross the boundaries of functions.
#include "SpreadAttention.h"

#include "flash/Parallel/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::flash {
#define GEN_PASS_DEF_SEQUENCEPARALLELPASS
#include "flash/Parallel/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;
using namespace mlir::flash::parallel;

namespace {

constexpr int kMaxRanks = 1 << 20;

using Axes = SmallVector<std::optional<TokenAxis>>;

/// Which of a function's arguments and results are slices, and its type then.
struct Boundary {
  Axes arguments, results;
  FunctionType type;
  bool hasSlices = false;
};

FailureOr<Boundary> readBoundary(func::FuncOp function, int64_t ranks) {
  Boundary boundary;
  const auto read = [&](Attribute given, Type &type, Axes &axes) -> LogicalResult {
    axes.emplace_back();
    if (!given)
      return success();
    auto tensor = dyn_cast<RankedTensorType>(type);
    auto dim = dyn_cast<IntegerAttr>(given);
    if (!tensor || !dim || dim.getValue().uge(tensor.getRank()))
      return emitError(function.getLoc())
             << kSequenceAxisAttrName << " is " << given << ", which names no axis of " << type;
    axes.back() = TokenAxis{dim.getValue().getSExtValue()};
    type = getSliceType(type, *axes.back(), ranks);
    boundary.hasSlices = true;
    return success();
  };
  SmallVector<Type> arguments(function.getArgumentTypes()), results(function.getResultTypes());
  for (auto [number, type] : llvm::enumerate(arguments))
    if (failed(read(function.getArgAttr(number, kSequenceAxisAttrName), type, boundary.arguments)))
      return failure();
  for (auto [number, type] : llvm::enumerate(results))
    if (failed(read(function.getResultAttr(number, kSequenceAxisAttrName), type, boundary.results)))
      return failure();
  boundary.type = FunctionType::get(function.getContext(), arguments, results);
  return boundary;
}

class FunctionSpreader {
public:
  FunctionSpreader(const llvm::StringMap<Boundary> &boundaries, int64_t ranks)
      : boundaries(boundaries), slicer(ranks) {}

  void run(func::FuncOp function) {
    const Boundary &boundary = boundaries.at(function.getName());
    function.setType(boundary.type);
    if (function.isExternal())
      return;
    SmallVector<Operation *> ops;
    function.getBody().walk([&](Operation *op) { ops.push_back(op); });
    receiveArguments(function, boundary);
    for (Operation *op : ops) {
      if (isAttentionCall(op))
        visitAttention(op);
      else if (auto call = dyn_cast<func::CallOp>(op))
        visitCall(call);
      else if (isa<func::ReturnOp>(op))
        op->setOperands(send(op, boundary.results));
      else
        slicer.follow(op);
    }
    slicer.finish(function);

    // A gradient then shares the exchanges of its forward op.
    IRRewriter rewriter(function.getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, function);
  }

private:
  /// A slice's size does not tell a dynamic length, unless the ranks divide it.
  void receive(RankEmitter &emit, Value whole, Value local, TokenAxis axis) {
    const int64_t size = cast<ShapedType>(whole.getType()).getDimSize(axis.dim);
    const Value length = ShapedType::isStatic(size)
                             ? emit.index(size)
                             : emit.mul(emit.dim(local, axis.dim), emit.index(slicer.ranks));
    slicer.setSpread(emit, whole, {local, axis, length});
  }

  SmallVector<Value> send(Operation *op, const Axes &axes) {
    SmallVector<Value> operands(op->getOperands());
    for (auto [operand, axis] : llvm::zip_equal(operands, axes)) {
      if (!axis)
        continue;
      const Slice slice = slicer.getSlice(operand, *axis);
      if (cast<ShapedType>(operand.getType()).isDynamicDim(axis->dim)) {
        RankEmitter emit(op, slicer.ranks);
        emit.require(emit.equal(emit.rem(slice.length, emit.index(slicer.ranks)), emit.index(0)),
                     "a dynamic " + kSequenceAxisAttrName + " must be a multiple of the " +
                         Twine(slicer.ranks) + " ranks");
      }
      operand = slice.local;
    }
    return operands;
  }

  void receiveArguments(func::FuncOp function, const Boundary &boundary) {
    RankEmitter emit(&function.front().front(), slicer.ranks);
    for (auto [argument, axis, type] :
         llvm::zip_equal(function.getArguments(), boundary.arguments, boundary.type.getInputs())) {
      if (!axis)
        continue;
      // This stands for the whole argument until the slicer is done.
      auto whole = UnrealizedConversionCastOp::create(emit, argument.getType(), ValueRange());
      argument.replaceAllUsesWith(whole.getResult(0));
      argument.setType(type);
      emit.setInsertionPoint(whole);
      receive(emit, whole.getResult(0), argument, *axis);
      slicer.retire(whole);
    }
  }

  void visitCall(func::CallOp call) {
    const Boundary &boundary = boundaries.at(call.getCallee());
    if (!boundary.hasSlices)
      return;
    const SmallVector<Value> operands = send(call, boundary.arguments);
    RankEmitter emit(call, slicer.ranks);
    auto local = func::CallOp::create(emit, call.getCallee(), boundary.type.getResults(), operands);
    for (auto [whole, result, axis] :
         llvm::zip_equal(call.getResults(), local.getResults(), boundary.results)) {
      if (axis)
        receive(emit, whole, result, *axis);
      else
        whole.replaceAllUsesWith(result);
    }
    slicer.retire(call);
  }

  void visitAttention(Operation *op) {
    if (const StringRef obstacle = findObstacle(AttentionCall(op)); !obstacle.empty())
      emitRemark(op->getLoc()) << op->getName() << " runs whole on every rank: " << obstacle;
    else
      spreadAttention(slicer, ownHeads, op);
  }

  const llvm::StringMap<Boundary> &boundaries;
  Slicer slicer;
  OwnHeads ownHeads;
};

struct SequenceParallelPass : flash::impl::SequenceParallelPassBase<SequenceParallelPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(spread(getOperation())))
      signalPassFailure();
  }

  LogicalResult spread(ModuleOp module) {
    if (ranks < 1 || ranks > kMaxRanks)
      return emitError(UnknownLoc::get(&getContext()))
             << "ranks must be from 1 to " << kMaxRanks << ", not " << ranks.getValue();
    if (Operation *taken = module.lookupSymbol(kGridName)) {
      auto grid = dyn_cast<shard::GridOp>(taken);
      if (!grid)
        return emitError(taken->getLoc()) << "the name '" << kGridName << "' is reserved";
      if (grid.getShape() != ArrayRef<int64_t>(ranks.getValue()))
        return emitError(grid.getLoc()) << "the program is already spread over " << grid.getShape()
                                        << " ranks, not " << ranks.getValue();
      return success();
    }

    llvm::StringMap<Boundary> boundaries;
    for (auto function : module.getOps<func::FuncOp>()) {
      const FailureOr<Boundary> boundary = readBoundary(function, ranks);
      if (failed(boundary))
        return failure();
      boundaries[function.getName()] = *boundary;
    }
    if (ranks == 1)
      return success();

    auto builder = ImplicitLocOpBuilder::atBlockBegin(module.getLoc(), module.getBody());
    shard::GridOp::create(builder, kGridName, ArrayRef<int64_t>(ranks.getValue()));
    for (auto function : module.getOps<func::FuncOp>())
      FunctionSpreader(boundaries, ranks).run(function);
    return success();
  }
};

} // namespace
