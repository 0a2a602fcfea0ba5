// --flash-backward.
//
//   @f(arguments) -> results   =>   @f_backward(arguments, [saved,] results' gradients)
//                                       -> arguments' gradients
//
// The backward function starts as a copy of the forward one. Each op's rule is appended in reverse
// order. What no rule needs is erased, and so is every side effect, which the forward call has had.
#include "GradientRules.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Marks.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "flash/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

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

/// Whether the argument serves only as a destination, or as a term without a gradient.
static bool isSetting(Value argument) {
  return !argument.use_empty() && llvm::all_of(argument.getUsers(), [&](Operation *user) {
    if (!isAttentionCall(user))
      return false;
    const AttentionCall call(user);
    return !llvm::is_contained(call.operands.captures, argument) &&
           llvm::all_of(call.shape.getViews(), [&](const View &view) {
             return view.value != argument || view.isResult ||
                    (view.row->role == OperandRole::Term &&
                     !flashrt::operand::gradientOf(*view.row));
           });
  });
}

/// Whether running the op again gives the same results and changes nothing. Reading memory does not
/// qualify, since that may be written between the two calls.
static bool isRepeatable(Operation *op, const SymbolTable &symbols,
                         DenseSet<Operation *> &callees) {
  const auto areRepeatable = [&](Region &region) {
    return llvm::all_of(region.getOps(),
                        [&](Operation &nested) { return isRepeatable(&nested, symbols, callees); });
  };
  if (auto call = dyn_cast<func::CallOp>(op)) {
    auto callee = symbols.lookup<FuncOp>(call.getCallee());
    return callee && !callee.isExternal() &&
           (!callees.insert(callee).second || areRepeatable(callee.getBody()));
  }
  if (isa<cf::AssertOp>(op))
    return true;
  auto effects = dyn_cast<MemoryEffectOpInterface>(op);
  if (effects ? !effects.hasNoEffect() : !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>())
    return false;
  return llvm::all_of(op->getRegions(), areRepeatable);
}

namespace {

/// A value that crosses a function's boundary, and its flash.sequence_axis or null.
struct Marked {
  Value value;
  Attribute axis;
};

} // namespace

/// Whether the function is marked for sequence parallelism, and the ranks can then slice `dim` of
/// `tensor`. They are known to divide a dynamic length only if a marked argument has it too.
static bool canSlice(FuncOp function, Value tensor, int64_t dim) {
  const bool isStatic = !cast<ShapedType>(tensor.getType()).isDynamicDim(dim);
  for (BlockArgument argument : function.getArguments()) {
    auto axis =
        function.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(), kSequenceAxisAttrName);
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!axis || !type || axis.getValue().uge(type.getRank()))
      continue;
    const int64_t marked = axis.getValue().getSExtValue();
    if (isStatic ||
        (type.isDynamicDim(marked) &&
         ValueBoundsConstraintSet::areEqual({tensor, dim}, {argument, marked}).value_or(false)))
      return true;
  }
  return isStatic && llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned number) {
           return function.getResultAttr(number, kSequenceAxisAttrName) != nullptr;
         });
}

/// The gradient op takes no 8-bit keys, so such attention gets dequantised copies.
static void widenKeys(AttentionOpInterface op) {
  AttentionCall call(op);
  if (!call.isQuantized() || call.hasBufferSemantics() || call.operands.pageTable)
    return;
  IRRewriter rewriter(op);
  Emitter emit(rewriter, op);
  emitSizeChecks(emit, op);
  const Type wide = getElementTypeOrSelf(call.operands.query);
  for (auto [name, scaleName] : {std::pair("key", "key_scale"), {"value", "value_scale"}}) {
    const View &rows = *call.shape.find(name), *scales = call.shape.find(scaleName);
    const Access whole = Access::identity(emit.convertAll(rows.value, emit.getF32Type()));
    Value scaled = whole.tensor;
    if (scales) {
      Access factors{std::exchange(call[*scales], nullptr), {}};
      for (auto [own, theirs] : llvm::zip(scales->axes, rows.axes))
        if (own.dim != Layout::kAbsent)
          factors.loops.push_back(scales->broadcasts(own) ? Access::kBroadcast : theirs.dim);
      const Value room =
          emit.empty(tensor::getMixedSizes(emit, op.getLoc(), scaled), emit.getF32Type());
      scaled = emit.generic({whole, factors}, Access::identity(room),
                            [&](ValueRange in) { return emit.mul(in[0], in[1]); });
    }
    call[rows] = emit.convertAll(scaled, wide);
  }
  Operation *widened = call.rebuild(emit);
  for (auto [old, result] : llvm::zip_equal(op->getResults(), widened->getResults()))
    result.setType(old.getType());
  rewriter.replaceOp(op, widened);
}

/// Makes each attention in the function's own block return its lse, and lists what to save.
static SmallVector<Marked> exposeResults(FuncOp function) {
  IRRewriter rewriter(function.getContext());
  SmallVector<Marked> saved;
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
    const Layouts layouts = op.getOptions().layouts;
    const bool isSliced =
        canSlice(function, op.getAttentionOperands().query, layouts.query.sequence);
    const auto mark = [&](int64_t dim) {
      return isSliced ? rewriter.getI64IntegerAttr(dim) : Attribute();
    };
    saved.push_back({op.getOutput(), mark(layouts.result.sequence)});
    saved.push_back({op.getLse(), mark(cast<ShapedType>(op.getLse().getType()).getRank() - 1)});
  }
  return saved;
}

static DictionaryAttr getAttributes(const Marked &marked) {
  NamedAttrList attributes;
  if (marked.axis)
    attributes.set(kSequenceAxisAttrName, marked.axis);
  return attributes.getDictionary(marked.value.getContext());
}

static Value insertArgument(FuncOp function, unsigned number, const Marked &like) {
  (void)function.insertArgument(number, like.value.getType(), getAttributes(like),
                                like.value.getLoc());
  return function.getArgument(number);
}

static void appendResult(FuncOp function, const Marked &result) {
  const unsigned number = function.getNumResults();
  function.front().getTerminator()->insertOperands(number, result.value);
  (void)function.insertResult(number, result.value.getType(), getAttributes(result));
}

static void eraseResults(FuncOp function) {
  function.front().getTerminator()->setOperands({});
  (void)function.eraseResults(BitVector(function.getNumResults(), true));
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
    FuncOp forward = *made.emplace_back(function.clone());
    llvm::for_each(llvm::to_vector(forward.getOps<AttentionOpInterface>()), widenKeys);
    SmallVector<Marked> saved = exposeResults(forward);
    if (!save)
      saved.clear();
    IRMapping twins;
    FuncOp backward = *made.emplace_back(forward.clone(twins));
    forward.setName((function.getName() + "_forward").str());
    backward.setName((function.getName() + "_backward").str());
    if (failed(reverse(backward)))
      return failure();

    unsigned next = function.getNumArguments();
    for (const Marked &result : saved)
      twins.lookup(result.value).replaceAllUsesWith(insertArgument(backward, next++, result));
    if (failed(prune(symbols, forward, backward, twins, next, saved)))
      return failure();
    for (const Marked &result : saved)
      appendResult(forward, result);

    const auto kept = MutableArrayRef(made).drop_front(save ? 0 : 1);
    for (OwningOpRef<FuncOp> &twin : kept)
      if (symbols.lookup(twin->getName()))
        return emitError(function.getLoc()) << "there already is a symbol @" << twin->getName();
    for (OwningOpRef<FuncOp> &twin : llvm::reverse(kept))
      symbols.insert(twin.release(), std::next(function->getIterator()));
    return success();
  }

  /// Makes a copy of the forward function take its results' gradients and return its arguments'.
  LogicalResult reverse(FuncOp function) const {
    Block &body = function.front();
    Operation *end = body.getTerminator();
    SmallVector<Value> wanted;
    Tape tape;
    if (failed(chooseArguments(function, wanted)) || failed(tape.trace(body, wanted)))
      return failure();
    const SmallVector<Operation *> forward(llvm::make_pointer_range(body.without_terminator()));

    Emitter emit(OpBuilder(end), end);
    for (auto [number, result] : llvm::enumerate(end->getOperands())) {
      const Marked like{result, function.getResultAttr(number, kSequenceAxisAttrName)};
      if (isFloatTensor(result.getType()) && !isProbabilities(result))
        tape.add(emit, result, insertArgument(function, function.getNumArguments(), like));
      else if (tape.varies(result) && !isProbabilities(result))
        return emitError(end->getLoc())
               << "cannot differentiate a result of type " << result.getType();
    }
    for (Operation *op : llvm::reverse(forward)) {
      // A rule's run-time checks name the op that it belongs to.
      Emitter rule(emit, op);
      rule.setInsertionPoint(end);
      if (llvm::any_of(op->getResults(), [&](Value result) { return tape.lookup(result); }) &&
          failed(differentiate(rule, tape, op)))
        return failure();
    }
    eraseResults(function);
    for (Value argument : wanted) {
      const unsigned number = cast<BlockArgument>(argument).getArgNumber();
      appendResult(function, {tape.lookupOrZero(emit, argument),
                              function.getArgAttr(number, kSequenceAxisAttrName)});
    }
    return success();
  }

  /// Erases from the backward function what is dead or must not run twice. Results of the latter
  /// that it needs are added to `saved`, and become its arguments from number `first` on.
  LogicalResult prune(const SymbolTable &symbols, FuncOp forward, FuncOp backward,
                      const IRMapping &twins, unsigned first,
                      SmallVectorImpl<Marked> &saved) const {
    DenseMap<Operation *, Operation *> unrepeatable; // Gives each one's forward twin.
    for (Operation &op : forward.front().without_terminator())
      if (DenseSet<Operation *> callees; !isRepeatable(&op, symbols, callees))
        unrepeatable[twins.lookup(&op)] = &op;

    const size_t known = saved.size();
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(backward.front()))) {
      Operation *original = unrepeatable.lookup(&op);
      if (!original && !isOpTriviallyDead(&op))
        continue;
      for (OpResult result : llvm::reverse(op.getResults())) {
        if (result.use_empty())
          continue;
        if (!save)
          return emitError(op.getLoc())
                 << "cannot run '" << op.getName() << "' again in the backward function: it may "
                 << "read memory or have side effects; set 'save', or make its result an argument";
        saved.insert(saved.begin() + known, {original->getResult(result.getResultNumber())});
        result.replaceAllUsesWith(insertArgument(backward, first, {result}));
      }
      op.erase();
    }
    return success();
  }

  static bool isProbabilities(Value value) {
    auto attention = value.getDefiningOp<AttentionOpInterface>();
    return attention && attention.getProbabilities() == value;
  }
};

} // namespace
