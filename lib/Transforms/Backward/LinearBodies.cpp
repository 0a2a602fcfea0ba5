// The gradient of a linalg op whose body is linear in what varies. That covers transposes,
// broadcasts, conversions and sums, and what --flash-fuse does to whole rows of an output:
//
//   y = select(lse > -inf, x, 0) * w      =>      grad_x = select(lse > -inf, grad_y * w, 0)
#include "GradientRules.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flash;

namespace {

class LinearBody {
public:
  LinearBody(Emitter &emit, Tape &tape, linalg::LinalgOp op)
      : emit(emit), tape(tape), op(op), body(*op.getBlock()), result(op->getResult(0)),
        resultMap(op.getIndexingMapMatchingResult(result)) {}

  /// Finds the leaves and the coefficients. Fails if the body is not linear.
  LogicalResult analyze();

  void addGradients();

private:
  using Gradients = DenseMap<Value, Value>;

  bool varies(Value scalar) const { return varying.contains(scalar) || tape.varies(scalar); }
  void findVarying();
  bool isLinear(Operation *step) const;
  SetVector<Value> findSources(ValueRange scalars);

  void passBack(Operation *step, const IRMapping &primals, Gradients &gradients);
  Value sumGradient(Value leaf, Value target, AffineMap map);
  void addGradient(BlockArgument element);
  void addGradient(tensor::ExtractOp load);

  Emitter &emit;
  Tape &tape;
  linalg::LinalgOp op;
  Block &body;
  OpResult result;
  AffineMap resultMap;

  DenseSet<Value> varying;
  SmallVector<Operation *> steps; ///< From the result back to the leaves.
  SetVector<Value> leaves;        ///< Elements of varying tensors: arguments, and tensor.extract.
  SetVector<Value> coefficients;  ///< Conditions and factors, and what they are computed from.
};

} // namespace

void LinearBody::findVarying() {
  for (BlockArgument element : body.getArguments())
    if (tape.varies(op.getMatchingOpOperand(element)->get()))
      varying.insert(element);
  for (Operation &step : body) {
    bool reads = false;
    step.walk([&](Operation *nested) {
      reads |= llvm::any_of(nested->getOperands(), [&](Value operand) { return varies(operand); });
    });
    for (Value scalar : step.getResults())
      if (reads && !getElementTypeOrSelf(scalar).isIntOrIndex())
        varying.insert(scalar);
  }
}

bool LinearBody::isLinear(Operation *step) const {
  if (isa<arith::MulFOp>(step))
    return !varies(step->getOperand(0)) || !varies(step->getOperand(1));
  if (isa<arith::DivFOp>(step))
    return !varies(step->getOperand(1));
  return isa<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::ExtFOp, arith::TruncFOp,
             arith::SelectOp>(step);
}

/// Those of the scalars that belong to the body, and all of its values that they depend on.
SetVector<Value> LinearBody::findSources(ValueRange scalars) {
  SetVector<Value> sources;
  const auto add = [&](ValueRange values) {
    for (Value value : values)
      if (value.getParentBlock() == &body)
        sources.insert(value);
  };
  add(scalars);
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *step = sources[next].getDefiningOp())
      step->walk([&](Operation *nested) { add(nested->getOperands()); });
  return sources;
}

LogicalResult LinearBody::analyze() {
  findVarying();
  SetVector<Value> reached;
  reached.insert(body.getTerminator()->getOperand(0));
  SmallVector<Value> factors;
  for (Operation &step : llvm::reverse(body)) {
    const auto isOnPath = [&](Value scalar) { return reached.contains(scalar) && varies(scalar); };
    if (llvm::none_of(step.getResults(), isOnPath) || isa<tensor::ExtractOp>(step))
      continue;
    if (!isLinear(&step))
      return failure();
    steps.push_back(&step);
    reached.insert_range(step.getOperands());
    if (isa<arith::SelectOp>(step))
      factors.push_back(step.getOperand(0));
    if (isa<arith::MulFOp, arith::DivFOp>(step))
      factors.push_back(step.getOperand(varies(step.getOperand(0)) ? 1 : 0));
  }
  coefficients = findSources(factors);

  for (Value scalar : reached) {
    if (!varies(scalar) || llvm::is_contained(steps, scalar.getDefiningOp()))
      continue;
    if (scalar.getParentBlock() != &body)
      return failure();
    if (auto load = scalar.getDefiningOp<tensor::ExtractOp>()) {
      if (!tape.varies(load.getTensor()) ||
          llvm::any_of(findSources(load.getIndices()), llvm::IsaPred<BlockArgument>))
        return failure();
    } else if (OpOperand *operand = op.getMatchingOpOperand(cast<BlockArgument>(scalar));
               op.isScalar(operand) || !op.getMatchingIndexingMap(operand).isProjectedPermutation(
                                           /*allowZeroInResults=*/true)) {
      return failure();
    }
    leaves.insert(scalar);
  }
  return success();
}

/// Adds to the gradients of one step's operands. They all have the type that the first has.
void LinearBody::passBack(Operation *step, const IRMapping &primals, Gradients &gradients) {
  const Value gradient = gradients.lookup(step->getResult(0));
  const auto coefficient = [&](unsigned number) {
    return emit.convert(primals.lookupOrDefault(step->getOperand(number)), gradient.getType());
  };
  for (auto [number, operand] : llvm::enumerate(step->getOperands())) {
    if (!varies(operand))
      continue;
    Value share = gradient;
    if (isa<arith::NegFOp>(step) || (isa<arith::SubFOp>(step) && number == 1))
      share = arith::NegFOp::create(emit, gradient);
    if (isa<arith::MulFOp>(step))
      share = emit.mul(gradient, coefficient(1 - number));
    if (isa<arith::DivFOp>(step))
      share = emit.div(gradient, coefficient(1));
    if (auto select = dyn_cast<arith::SelectOp>(step)) {
      const Value zero = emit.zero(gradient.getType());
      share = emit.select(primals.lookupOrDefault(select.getCondition()),
                          number == 1 ? gradient : zero, number == 1 ? zero : gradient);
    }
    Value &sum = gradients[operand];
    sum = sum ? emit.add(sum, share) : share;
  }
}

/// Runs the op's loops, and writes the leaf's gradient where `map` says. Unless that is a
/// permutation, it adds to the target.
Value LinearBody::sumGradient(Value leaf, Value target, AffineMap map) {
  SmallVector<Value> inputs{tape.lookup(result)}, elements;
  SmallVector<AffineMap> maps{resultMap};
  for (BlockArgument element : body.getArguments()) {
    if (!coefficients.contains(element))
      continue;
    OpOperand *operand = op.getMatchingOpOperand(element);
    elements.push_back(element);
    inputs.push_back(operand->get());
    maps.push_back(op.getMatchingIndexingMap(operand));
  }
  maps.push_back(map);
  const auto iterators = llvm::map_to_vector(llvm::seq(map.getNumDims()), [&](unsigned loop) {
    return map.isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                     : utils::IteratorType::reduction;
  });

  const Type type = getElementTypeOrSelf(target);
  const auto buildBody = [&](OpBuilder &, Location, ValueRange in) {
    IRMapping primals;
    primals.map(elements, in.drop_front());
    for (Operation &step : body)
      if (llvm::any_of(step.getResults(), [&](Value x) { return coefficients.contains(x); }))
        emit.clone(step, primals);

    const Type wide =
        type.isF64() || in[0].getType().isF64() ? emit.getF64Type() : emit.getF32Type();
    Gradients gradients{
        {body.getTerminator()->getOperand(0), steps.empty() ? in[0] : emit.convert(in[0], wide)}};
    for (Operation *step : steps)
      passBack(step, primals, gradients);
    const Value share = emit.convert(gradients.lookup(leaf), type);
    linalg::YieldOp::create(emit, map.isPermutation() ? share : emit.add(in.back(), share));
  };
  return linalg::GenericOp::create(emit, target.getType(), inputs, target, maps, iterators,
                                   buildBody)
      .getResult(0);
}

void LinearBody::addGradient(BlockArgument element) {
  OpOperand *operand = op.getMatchingOpOperand(element);
  const Value tensor = operand->get();
  const AffineMap map = op.getMatchingIndexingMap(operand);
  // The sum over a broadcast is taken in f32 at least.
  const Type type = element.getType();
  const Value target =
      map.isPermutation()
          ? emit.empty(tensor::getMixedSizes(emit, emit.getLoc(), tensor), type)
          : emit.zerosLike(tensor, type.getIntOrFloatBitWidth() < 32 ? emit.getF32Type() : type);
  tape.add(emit, tensor, sumGradient(element, target, map));
}

/// The gradient at each element of the result goes to where that element's load read.
void LinearBody::addGradient(tensor::ExtractOp load) {
  const Value target =
      emit.empty(tensor::getMixedSizes(emit, emit.getLoc(), result), load.getType());
  const SetVector<Value> sources = findSources(load.getIndices());
  const auto locate = [&](ArrayRef<Value> indices) {
    IRMapping at;
    for (Operation &step : body) {
      if (auto index = dyn_cast<linalg::IndexOp>(step))
        at.map(index.getResult(),
               indices[*resultMap.getResultPosition(emit.getAffineDimExpr(index.getDim()))]);
      else if (llvm::any_of(step.getResults(), [&](Value x) { return sources.contains(x); }))
        emit.clone(step, at);
    }
    return llvm::map_to_vector(load.getIndices(), [&](Value x) { return at.lookupOrDefault(x); });
  };
  tape.add(emit, load.getTensor(),
           scatter(emit, sumGradient(load, target, resultMap), load.getTensor(), locate));
}

void LinearBody::addGradients() {
  for (Value leaf : leaves) {
    if (auto element = dyn_cast<BlockArgument>(leaf))
      addGradient(element);
    else
      addGradient(leaf.getDefiningOp<tensor::ExtractOp>());
  }
}

LogicalResult flash::differentiateLinear(Emitter &emit, Tape &tape, linalg::LinalgOp op) {
  LinearBody body(emit, tape, op);
  if (failed(body.analyze()))
    return failure();
  body.addGradients();
  return success();
}
