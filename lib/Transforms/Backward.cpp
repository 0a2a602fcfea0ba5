// --flash-backward.
//
//   @f(arguments) -> results   =>   @f_backward(arguments, [saved,] results' gradients)
//                                       -> arguments' gradients
//
// The backward function starts as a copy of the forward one. Each op's rule is appended in reverse
// order, and what no rule needs is erased.
#include "GradientRules.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash {
#define GEN_PASS_DEF_BACKWARDPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;
using func::FuncOp;

static bool isFloatTensor(Type type) {
  return isa<RankedTensorType>(type) && isa<FloatType>(getElementTypeOrSelf(type));
}

/// Whether the argument serves only as slopes, a scale or a destination, which have no gradient.
static bool isSetting(Value argument) {
  return !argument.use_empty() && llvm::all_of(argument.getUsers(), [&](Operation *user) {
    if (!isAttentionCall(user))
      return false;
    const AttentionOperands operands = AttentionCall(user).operands;
    const std::array settings = {operands.slopes, operands.runtimeScale, operands.outputDestination,
                                 operands.lseDestination, operands.probabilitiesDestination};
    return llvm::count(settings, argument) == llvm::count(user->getOperands(), argument);
  });
}

/// Makes each attention in the function's own block return its lse, and lists what to save.
static SmallVector<Value> exposeResults(FuncOp function) {
  IRRewriter rewriter(function.getContext());
  SmallVector<Value> saved;
  for (AttentionOpInterface op : llvm::to_vector(function.getOps<AttentionOpInterface>())) {
    if (op.hasBufferSemantics())
      continue;
    if (!op.getLse()) {
      AttentionCall call(op);
      call.options.returnsLse = true;
      rewriter.setInsertionPoint(op);
      auto withLse = cast<AttentionOpInterface>(call.rebuild(rewriter));
      withLse.getOutput().setType(op.getOutput().getType());
      rewriter.replaceOp(op, withLse.getOutput());
      op = withLse;
    }
    saved.append({op.getOutput(), op.getLse()});
  }
  return saved;
}

static void setResults(FuncOp function, ValueRange results) {
  Block &body = function.front();
  body.getTerminator()->setOperands(results);
  function.removeResAttrsAttr();
  function.setFunctionType(
      FunctionType::get(function.getContext(), body.getArgumentTypes(), results.getTypes()));
}

static Value appendArgument(FuncOp function, Value like) {
  (void)function.insertArgument(function.getNumArguments(), like.getType(), {}, like.getLoc());
  return function.getArguments().back();
}

namespace {

class BackwardPass : public flash::impl::BackwardPassBase<BackwardPass> {
public:
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    SmallVector<FuncOp> chosen;
    for (const std::string &name : functions) {
      chosen.push_back(symbols.lookup<FuncOp>(name));
      if (!chosen.back()) {
        emitError(getOperation().getLoc()) << "there is no function @" << name;
        return signalPassFailure();
      }
    }
    if (functions.empty())
      llvm::copy_if(getOperation().getOps<FuncOp>(), std::back_inserter(chosen), isCandidate);
    if (chosen.empty()) {
      emitError(getOperation().getLoc(),
                "no public function holds a flash op; run --flash-fuse first");
      return signalPassFailure();
    }
    for (FuncOp function : chosen)
      if (failed(addBackward(symbols, function)))
        signalPassFailure();
  }

private:
  static bool isCandidate(FuncOp function) {
    bool holdsFlashOp = false;
    function.walk(
        [&](Operation *op) { holdsFlashOp |= isa_and_present<FlashDialect>(op->getDialect()); });
    return function.isPublic() && holdsFlashOp;
  }

  LogicalResult chooseArguments(FuncOp function, SmallVectorImpl<Value> &wanted) const {
    for (unsigned number : arguments) {
      if (number >= function.getNumArguments())
        return emitError(function.getLoc())
               << "there is no argument " << number << " among the " << function.getNumArguments();
      wanted.push_back(function.getArgument(number));
      if (!isFloatTensor(wanted.back().getType()))
        return emitError(function.getLoc())
               << "argument " << number << " has no gradient, since it is "
               << wanted.back().getType();
    }
    if (arguments.empty())
      for (Value argument : function.getArguments())
        if (isFloatTensor(argument.getType()) && !isSetting(argument))
          wanted.push_back(argument);
    if (wanted.empty())
      return emitError(function.getLoc(), "no argument of this function can have a gradient");
    return success();
  }

  LogicalResult addBackward(SymbolTable &symbols, FuncOp function) const {
    if (!function.getBody().hasOneBlock())
      return emitError(function.getLoc())
             << "cannot differentiate @" << function.getName() << ": its body must be one block";
    SmallVector<OwningOpRef<FuncOp>, 2> made;
    auto copy = [&](StringRef suffix) {
      FuncOp twin = *made.emplace_back(function.clone());
      twin.setName((function.getName() + suffix).str());
      return twin;
    };
    if (save) {
      FuncOp forward = copy("_forward");
      const SmallVector<Value> saved = exposeResults(forward);
      SmallVector<Value> results(forward.front().getTerminator()->getOperands());
      results.append(saved);
      setResults(forward, results);
    }
    if (failed(reverse(copy("_backward"))))
      return failure();

    for (OwningOpRef<FuncOp> &twin : made)
      if (symbols.lookup(twin->getName()))
        return emitError(function.getLoc()) << "there already is a symbol @" << twin->getName();
    for (OwningOpRef<FuncOp> &twin : llvm::reverse(made))
      symbols.insert(twin.release(), std::next(function->getIterator()));
    return success();
  }

  /// Turns a copy of the forward function into the backward one.
  LogicalResult reverse(FuncOp function) const {
    Block &body = function.front();
    Operation *end = body.getTerminator();
    const SmallVector<Value> saved = exposeResults(function);
    SmallVector<Value> wanted;
    Tape tape;
    if (failed(chooseArguments(function, wanted)) || failed(tape.trace(body, wanted)))
      return failure();
    const SmallVector<Operation *> forward(llvm::make_pointer_range(body.without_terminator()));

    SmallVector<Value> given;
    if (save)
      given =
          llvm::map_to_vector(saved, [&](Value value) { return appendArgument(function, value); });
    Emitter emit(OpBuilder(end), end);
    for (OpOperand &result : end->getOpOperands()) {
      if (isFloatTensor(result.get().getType()) && !isProbabilities(result.get()))
        tape.add(emit, result.get(), appendArgument(function, result.get()));
      else if (tape.varies(result.get()) && !isProbabilities(result.get()))
        return emitError(end->getLoc())
               << "cannot differentiate a result of type " << result.get().getType();
    }
    for (Operation *op : llvm::reverse(forward)) {
      emit.setLoc(op->getLoc());
      if (llvm::any_of(op->getResults(), [&](Value result) { return tape.lookup(result); }) &&
          failed(differentiate(emit, tape, op)))
        return failure();
    }
    setResults(function, llvm::map_to_vector(wanted, [&](Value argument) {
                 return tape.lookupOrZero(emit, argument);
               }));

    for (auto [argument, value] : llvm::zip(given, saved))
      Value(value).replaceAllUsesWith(argument);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (isOpTriviallyDead(&op))
        op.erase();
    return success();
  }

  static bool isProbabilities(Value value) {
    auto attention = value.getDefiningOp<AttentionOpInterface>();
    return attention && attention.getProbabilities() == value;
  }
};

} // namespace
