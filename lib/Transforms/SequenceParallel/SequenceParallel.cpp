// --flash-sequence-parallel, and the slices that cross the boundaries of functions.
#include "SpreadAttention.h"

#include "flash/Dialect/Marks.h"
#include "flash/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::flash {
#define GEN_PASS_DEF_SEQUENCEPARALLELPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;
using namespace mlir::flash::parallel;

namespace {

constexpr int kMaxRanks = 1 << 20;

/// For each of a list of values, the dimension along which it is sliced, if it is.
using Axes = SmallVector<std::optional<int>>;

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
    axes.back() = dim.getValue().getSExtValue();
    type = getSliceType(type, *axes.back(), /*sequences=*/1, ranks);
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

/// Gives a function's marked arguments their sliced types. Returns, for each argument, a value that
/// stands for all of it until the slicer is done, or null.
SmallVector<Value> sliceArguments(func::FuncOp function, const Boundary &boundary) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  SmallVector<Value> wholes;
  for (auto [argument, axis, type] :
       llvm::zip_equal(function.getArguments(), boundary.arguments, boundary.type.getInputs())) {
    Value &whole = wholes.emplace_back();
    if (!axis)
      continue;
    whole =
        UnrealizedConversionCastOp::create(builder, argument.getType(), ValueRange()).getResult(0);
    argument.replaceAllUsesWith(whole);
    argument.setType(type);
  }
  return wholes;
}

class FunctionSpreader {
public:
  FunctionSpreader(func::FuncOp function, const llvm::StringMap<Boundary> &boundaries,
                   int64_t ranks)
      : function(function), boundaries(boundaries), boundary(boundaries.at(function.getName())),
        wholeArguments(sliceArguments(function, boundary)), slicer(function.front(), ranks) {}

  void run() {
    SmallVector<Operation *> ops;
    function.getBody().walk([&](Operation *op) { ops.push_back(op); });
    receiveArguments();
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
  void receive(RankEmitter &emit, Value whole, Value local, int dim) {
    const int64_t size = cast<ShapedType>(whole.getType()).getDimSize(dim);
    const Value length = ShapedType::isStatic(size)
                             ? emit.index(size)
                             : emit.mul(emit.dim(local, dim), emit.index(slicer.ranks));
    slicer.setSpread(emit, whole, local, dim, length);
  }

  SmallVector<Value> send(Operation *op, const Axes &axes) {
    SmallVector<Value> operands(op->getOperands());
    for (auto [operand, axis] : llvm::zip_equal(operands, axes)) {
      if (!axis)
        continue;
      const Slice slice = slicer.getSlice(operand, *axis);
      if (cast<ShapedType>(operand.getType()).isDynamicDim(*axis)) {
        RankEmitter emit(op, slicer.ranks);
        const Value excess = emit.rem(slice.sizes.length, emit.index(slicer.ranks));
        emit.require(emit.equal(excess, emit.index(0)), "a dynamic " + kSequenceAxisAttrName +
                                                            " must be a multiple of the " +
                                                            Twine(slicer.ranks) + " ranks");
      }
      operand = slice.local;
    }
    return operands;
  }

  void receiveArguments() {
    for (auto [argument, axis, whole] :
         llvm::zip_equal(function.getArguments(), boundary.arguments, wholeArguments)) {
      if (!axis)
        continue;
      RankEmitter emit(whole.getDefiningOp(), slicer.ranks);
      receive(emit, whole, argument, *axis);
      slicer.retire(whole.getDefiningOp());
    }
  }

  void visitCall(func::CallOp call) {
    const Boundary &callee = boundaries.at(call.getCallee());
    if (!callee.hasSlices)
      return;
    const SmallVector<Value> operands = send(call, callee.arguments);
    RankEmitter emit(call, slicer.ranks);
    auto local = func::CallOp::create(emit, call.getCallee(), callee.type.getResults(), operands);
    for (auto [whole, result, axis] :
         llvm::zip_equal(call.getResults(), local.getResults(), callee.results)) {
      if (axis)
        receive(emit, whole, result, *axis);
      else
        slicer.setShared(whole, result);
    }
    slicer.retire(call);
  }

  void visitAttention(Operation *op) {
    if (const std::string obstacle = findObstacle(AttentionCall(op)); !obstacle.empty())
      emitRemark(op->getLoc()) << op->getName() << " runs whole on every rank: " << obstacle;
    else
      spreadAttention(slicer, ownHeads, op);
  }

  func::FuncOp function;
  const llvm::StringMap<Boundary> &boundaries;
  const Boundary &boundary;
  SmallVector<Value> wholeArguments;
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
    for (auto function : module.getOps<func::FuncOp>()) {
      function.setType(boundaries.at(function.getName()).type);
      if (!function.isExternal())
        FunctionSpreader(function, boundaries, ranks).run();
    }
    return success();
  }
};

} // namespace
