// Elements of linalg ops and constants, and scalars. Views.cpp, Loops.cpp and Extents.cpp hold the
// rest.
#include "flash/Analysis/ElementAnalysis.h"

#include "flash/Analysis/StoredTensor.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::flash {

/// How a reduction combines its running value with each term, and that term.
static std::optional<std::pair<Combiner, Value>> matchCombiner(OpResult result) {
  auto op = cast<linalg::LinalgOp>(result.getOwner());
  const unsigned number = result.getResultNumber();
  Value running = op.getMatchingBlockArgument(op.getDpsInitOperand(number));
  Operation *combining = op.getBlock()->getTerminator()->getOperand(number).getDefiningOp();
  if (!combining || combining->getNumOperands() < 2)
    return std::nullopt;
  const ValueRange pair = combining->getOperands().take_back(2);
  if (!llvm::is_contained(pair, running))
    return std::nullopt;
  auto with = [&](Combiner combiner) { return std::pair(combiner, pair[pair[0] == running]); };

  if (isa<arith::AddFOp>(combining))
    return with(Combiner::Sum);
  if (isa<arith::MaximumFOp>(combining))
    return with(Combiner::Max);
  if (isa<arith::MaxNumFOp>(combining))
    return with(Combiner::MaxNum);
  if (isa<arith::OrIOp, arith::AndIOp>(combining) && running.getType().isInteger(1))
    return with(isa<arith::OrIOp>(combining) ? Combiner::Any : Combiner::All);

  // x > y ? x : y, or x < y ? y : x
  auto test = isa<arith::SelectOp>(combining)
                  ? combining->getOperand(0).getDefiningOp<arith::CmpFOp>()
                  : nullptr;
  if (!test || !llvm::is_contained(test->getOperands(), pair[0]) ||
      !llvm::is_contained(test->getOperands(), pair[1]))
    return std::nullopt;
  const double sign = test.getLhs() == pair[0] ? 1 : -1;
  if (evaluateComparison(test.getPredicate(), sign, 0) &&
      !evaluateComparison(test.getPredicate(), -sign, 0))
    return with(Combiner::MaxNum);
  return std::nullopt;
}

std::optional<Combiner> getCombiner(Value result) {
  auto op = result.getDefiningOp<linalg::LinalgOp>();
  if (!op || !op.hasPureTensorSemantics() || op.getNumReductionLoops() == 0)
    return std::nullopt;
  const auto match = matchCombiner(cast<OpResult>(result));
  return match ? std::optional(match->first) : std::nullopt;
}

bool isElementwiseOrView(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return structured.hasPureTensorSemantics() && structured.getNumReductionLoops() == 0;
  return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp,
             tensor::ExtractSliceOp>(op);
}

/// One step back through the graph, counted against the limits.
class ElementAnalysis::Descent {
public:
  explicit Descent(ElementAnalysis &analysis) : analysis(analysis) {
    analysis.steps = analysis.depth++ == 0 ? 0 : analysis.steps + 1;
  }
  ~Descent() { --analysis.depth; }

  /// An op on tensors costs a level for itself and one for each scalar op on the way through it.
  bool isAllowed() const { return analysis.depth <= 2 * kMaxDepth && analysis.steps <= kMaxSteps; }

private:
  ElementAnalysis &analysis;
};

/// Evaluates the scalars in the region of an op, at one point of its loops.
class ElementAnalysis::Body {
public:
  Body(ElementAnalysis &analysis, Operation *owner, ArrayRef<Expr> loops)
      : analysis(analysis), owner(owner), loops(loops) {}

  void bind(Value value, Expr e) { known[value] = e; }

  /// Null if the value is not understood.
  Expr valueOf(Value value) {
    if (!isLocal(value))
      return analysis.scalar(value);
    if (auto found = known.find(value); found != known.end())
      return found->second;
    const Descent descent(analysis);
    Expr result = descent.isAllowed() ? compute(value) : nullptr;
    return known[value] = result;
  }

private:
  Expr compute(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op)
      return argument(cast<BlockArgument>(value));
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return loops[index.getDim()];
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      Expr condition = valueOf(branch.getCondition());
      if (!condition || !condition->isConstant())
        return nullptr;
      scf::YieldOp yield = condition->isTrue() ? branch.thenYield() : branch.elseYield();
      return valueOf(yield.getOperand(cast<OpResult>(value).getResultNumber()));
    }
    if (isa<tensor::ExtractOp, tensor::DimOp>(op) && isLocal(op->getOperand(0)))
      return readLocalConstant(op);
    return analysis.evaluate(op, [&](Value operand) { return valueOf(operand); });
  }

  bool isLocal(Value value) const {
    return owner->isAncestor(value.getParentBlock()->getParentOp());
  }

  /// A load could not name a tensor that is out of scope everywhere else.
  Expr readLocalConstant(Operation *op) {
    DenseIntOrFPElementsAttr elements;
    if (!isa<tensor::ExtractOp>(op) || !matchPattern(op->getOperand(0), m_Constant(&elements)) ||
        !StoredTensor::get(elements))
      return nullptr;
    const SmallVector<Expr> indices = llvm::map_to_vector(
        op->getOperands().drop_front(), [&](Value index) { return valueOf(index); });
    return llvm::is_contained(indices, nullptr) ? nullptr : analysis.b.table(elements, indices);
  }

  Expr argument(BlockArgument argument) {
    if (isa<scf::ForOp>(owner))
      return counter(argument);
    auto op = dyn_cast<linalg::LinalgOp>(owner);
    if (!op)
      return loops[argument.getArgNumber()]; // Of tensor.generate.
    OpOperand *operand = op.getMatchingOpOperand(argument);
    if (op.isDpsInit(operand) && op.getNumReductionLoops() != 0)
      return nullptr;
    if (!isa<RankedTensorType>(operand->get().getType()))
      return analysis.scalar(operand->get());
    SmallVector<Expr> indices;
    for (AffineExpr index : op.getMatchingIndexingMap(operand).getResults())
      indices.push_back(analysis.evaluate(index, loops));
    return llvm::is_contained(indices, nullptr) ? nullptr
                                                : analysis.element(operand->get(), indices);
  }

  /// Of a loop in a nest.
  Expr counter(BlockArgument argument) {
    size_t level = 0;
    for (Operation *op = argument.getOwner()->getParentOp(); op != owner; op = op->getParentOp())
      ++level;
    return argument.getArgNumber() == 0 && level < loops.size() ? loops[level] : nullptr;
  }

  ElementAnalysis &analysis;
  Operation *owner;
  ArrayRef<Expr> loops;
  llvm::SmallDenseMap<Value, Expr, 8> known;
};

ElementAnalysis::ElementAnalysis(Block &block)
    : block(block), b(block.getParentOp()->getContext()) {
  for (Operation &op : block)
    places.try_emplace(&op, places.size() + 1);
  restart(Premises());
}

void ElementAnalysis::restart(Premises given) {
  premises = std::move(given);
  elements.clear();
  origins.clear();
  scalars.clear();
  dynamicExtents.clear();
  equalSizes.clear();
  takenAsExact.clear();
  for (auto [x, y] : premises.equalSizes)
    unify(x, y);
  for (Expr fact : premises.facts) {
    equalSizes[fact] = b.boolean(true);
    equalSizes[b.negate(fact)] = b.boolean(false);
  }
  for (const auto &[argument, contents] : premises.contents)
    if (!isa<ShapedType>(argument.getType()))
      scalars[argument] = contents({});
  for (Operation &op : block)
    learnSizes(&op);
}

Expr ElementAnalysis::element(Value tensor, ArrayRef<Expr> indices) {
  Expr load = b.load(tensor, indices);
  if (Expr known = elements.lookup(load))
    return known;

  const Descent descent(*this);
  Expr result = descent.isAllowed() ? lookInto(tensor, load->operands) : nullptr;
  if (!result)
    result = lookIntoConstant(load);
  if (result->depth > kMaxDepth)
    result = load;
  if (!speculating && !result->isConstant())
    origins[result].push_back({tensor, load->operands});
  return elements[load] = result;
}

/// The element at indices that may be out of range, if computing it there does no harm.
Expr ElementAnalysis::speculate(Value tensor, ArrayRef<Expr> indices) {
  const llvm::SaveAndRestore scope(speculating, true);
  Expr result = element(tensor, indices);
  return result->isPartial ? nullptr : result;
}

Expr ElementAnalysis::lookInto(Value tensor, ArrayRef<Expr> indices) {
  Operation *op = tensor.getDefiningOp();
  if (!op)
    return premises.contents.contains(tensor) ? premises.contents[tensor](indices) : nullptr;
  if (isa<scf::ForOp>(op))
    return lookIntoLoop(op, indices);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return isElementwiseOrView(op) ? lookIntoLinalg(cast<OpResult>(tensor), indices, {})
                                   : lookIntoCount(structured, indices);
  if (auto generate = dyn_cast<tensor::GenerateOp>(op))
    return Body(*this, op, indices).valueOf(generate.getBody().front().back().getOperand(0));
  if (auto splat = dyn_cast<tensor::SplatOp>(op))
    return scalar(splat.getInput());
  if (auto list = dyn_cast<tensor::FromElementsOp>(op)) {
    Expr index = b.linearize(indices, extents(tensor));
    const bool isKnown =
        index->is(Kind::Integer) && uint64_t(index->integer()) < list.getNumOperands();
    return isKnown ? scalar(list.getOperand(index->integer())) : nullptr;
  }
  return isElementwiseOrView(op) ? lookIntoView(op, indices) : lookIntoPieces(op, indices);
}

Expr ElementAnalysis::lookIntoConstant(Expr load) {
  ElementsAttr attr;
  if (!matchPattern(load->value, m_Constant(&attr)))
    return load;
  if (auto splat = dyn_cast<SplatElementsAttr>(attr)) {
    Expr value = b.constant(splat.getSplatValue<Attribute>());
    return value ? value : load;
  }
  const std::optional<StoredTensor> stored = StoredTensor::get(attr);
  if (!stored)
    return load;

  const bool isFloat = isa<FloatType>(load->type);
  Expr index = b.linearize(load->operands, extents(load->value));
  if (index->is(Kind::Integer) && uint64_t(index->integer()) < uint64_t(stored->size())) {
    const double x = (*stored)[index->integer()];
    if (isFloat)
      return b.real(x, load->type);
    if (!std::isnan(x))
      return load->type.isIndex() ? b.integer(static_cast<int64_t>(x)) : b.boolean(x != 0);
  }

  // An exporter folds `arange` to a table. Turn it back, so that masks built on it are arithmetic.
  auto [fit, isNew] = affineConstants.try_emplace(load->value);
  if (isNew)
    fit->second = stored->fitAffine();
  if (!fit->second)
    return lookIntoStoredMask(load, *stored);
  Expr value = b.integer(fit->second->back());
  for (auto [digit, step] : llvm::zip(load->operands, *fit->second))
    value = b.add(value, b.mul(digit, step));
  if (isFloat)
    return b.toFloat(value, load->type);
  return load->type.isIndex() ? value : b.less(b.integer(0), value);
}

/// Models store one large triangle and slice it, often by a dynamic length.
Expr ElementAnalysis::lookIntoStoredMask(Expr load, const StoredTensor &stored) {
  auto [known, isNew] = maskConstants.try_emplace(load->value);
  if (isNew)
    known->second = stored.fitTwoValues();
  const std::optional<StoredTensor::TwoValues> fit = known->second;
  const bool isFloat = isa<FloatType>(load->type);
  if (!fit || (!fit->band && !isFloat))
    return load;
  auto number = [&](double x) {
    return isFloat                ? b.real(x, load->type)
           : load->type.isIndex() ? b.integer(static_cast<int64_t>(x))
                                  : b.boolean(x != 0);
  };
  if (!fit->band)
    return b.select(b.compare(arith::CmpFPredicate::OEQ, load, number(fit->inside)),
                    number(fit->inside), number(fit->outside));

  // A side of the band that reaches the table's corner is no limit.
  const auto [lo, hi] = *fit->band;
  const ArrayRef<int64_t> matrix = stored.getShape().take_back(2);
  Expr distance = b.sub(load->operands.back(), load->operands.end()[-2]);
  Expr inside = b.all(
      {lo == 1 - matrix[0] ? b.boolean(true) : b.nonNegative(b.add(distance, -lo)),
       hi == matrix[1] - 1 ? b.boolean(true) : b.nonNegative(b.sub(b.integer(hi), distance))});
  return b.select(inside, number(fit->inside), number(fit->outside));
}

/// The element of an element-wise op, or a reduction's term at `point`. Given the reduction's
/// `running` value, it is what that becomes there.
Expr ElementAnalysis::lookIntoLinalg(OpResult result, ArrayRef<Expr> indices, ArrayRef<Expr> point,
                                     Expr running) {
  auto op = cast<linalg::LinalgOp>(result.getOwner());
  const SmallVector<utils::IteratorType> iterators = op.getIteratorTypesArray();
  SmallVector<Expr> loops(iterators.size());
  for (auto [written, index] :
       llvm::zip_equal(op.getIndexingMapMatchingResult(result).getResults(), indices)) {
    auto loop = dyn_cast<AffineDimExpr>(written);
    if (!loop && written == 0 && index->isInteger(0))
      continue;
    if (!loop || loops[loop.getPosition()] ||
        linalg::isReductionIterator(iterators[loop.getPosition()]))
      return nullptr;
    loops[loop.getPosition()] = index;
  }

  if (llvm::is_contained(loops, nullptr)) {
    for (auto [loop, size, iterator] : llvm::zip_equal(loops, loopExtents(op), iterators)) {
      if (loop)
        continue;
      if (size && size->isInteger(1))
        loop = b.integer(0);
      else if (size && linalg::isReductionIterator(iterator) && !point.empty())
        loop = point.consume_front();
      else
        return nullptr;
    }
  }
  Body body(*this, op, loops);
  if (running)
    body.bind(op.getRegionOutputArgs()[result.getResultNumber()], running);
  else if (op.getNumReductionLoops() != 0)
    return body.valueOf(matchCombiner(result)->second);
  return body.valueOf(op.getBlock()->getTerminator()->getOperand(result.getResultNumber()));
}

SmallVector<Expr> ElementAnalysis::reducedExtents(Expr reduction) {
  auto op = reduction->value.getDefiningOp<linalg::LinalgOp>();
  SmallVector<Expr> sizes;
  for (auto [size, iterator] : llvm::zip_equal(loopExtents(op), op.getIteratorTypesArray()))
    if (linalg::isReductionIterator(iterator) && size && !size->isInteger(1))
      sizes.push_back(size);
  return sizes;
}

Expr ElementAnalysis::initialValue(Expr reduction) {
  auto result = cast<OpResult>(reduction->value);
  auto op = cast<linalg::LinalgOp>(result.getOwner());
  return element(op.getDpsInits()[result.getResultNumber()], reduction->operands);
}

Expr ElementAnalysis::reducedTerm(Expr reduction, ArrayRef<Expr> point) {
  const Descent descent(*this);
  return lookIntoLinalg(cast<OpResult>(reduction->value), reduction->operands, point);
}

Expr ElementAnalysis::unroll(Expr reduction, int64_t mostTerms) {
  auto op =
      reduction->is(Kind::Load) ? reduction->value.getDefiningOp<linalg::LinalgOp>() : nullptr;
  if (!op || !op.hasPureTensorSemantics() || op.getNumReductionLoops() == 0)
    return nullptr;
  const SmallVector<Expr> sizes = reducedExtents(reduction);
  Expr count = b.product(sizes);
  if (!count->is(Kind::Integer) || count->integer() > mostTerms)
    return nullptr;
  const Descent descent(*this);
  Expr total = initialValue(reduction);
  for (int64_t n = 0; total && n < count->integer(); ++n)
    total = lookIntoLinalg(cast<OpResult>(reduction->value), reduction->operands,
                           b.delinearize(b.integer(n), sizes), total);
  return total;
}

Expr ElementAnalysis::scalar(Value value) {
  if (Expr known = scalars.lookup(value))
    return resolve(known);
  const Descent descent(*this);
  Operation *op = value.getDefiningOp();
  Expr result = op && descent.isAllowed()
                    ? evaluate(op, [&](Value operand) { return scalar(operand); })
                    : nullptr;
  if (!result || result->depth > kMaxDepth)
    result = b.scalar(value);
  scalars[value] = result;
  return resolve(result);
}

Expr ElementAnalysis::evaluate(Operation *op, function_ref<Expr(Value)> operandOf,
                               SmallVectorImpl<Assumption> *assumed) {
  const bool readsTensor = isa<tensor::ExtractOp, tensor::DimOp>(op);
  if (op->getNumResults() != 1 || op->getNumRegions() != 0 ||
      (readsTensor && !isa<RankedTensorType>(op->getOperand(0).getType())))
    return nullptr;
  SmallVector<Expr> operands;
  for (Value operand : op->getOperands().drop_front(readsTensor)) {
    if (!operand.getType().isIntOrIndexOrFloat())
      return nullptr;
    operands.push_back(operandOf(operand));
    if (!operands.back())
      return nullptr;
  }

  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    return element(extract.getTensor(), operands);
  if (auto size = dyn_cast<tensor::DimOp>(op)) {
    const bool isAxis =
        operands[0]->is(Kind::Integer) &&
        uint64_t(operands[0]->integer()) < uint64_t(size.getSource().getType().getRank());
    return isAxis ? extent(size.getSource(), operands[0]->integer()) : nullptr;
  }
  if (auto affine = dyn_cast<affine::AffineApplyOp>(op)) {
    const unsigned dims = affine.getMap().getNumDims();
    return evaluate(affine.getMap().getResult(0), ArrayRef(operands).take_front(dims),
                    ArrayRef(operands).drop_front(dims));
  }

  // In a branch or loop the op may not run at all, so a check could refuse what the source accepts.
  Operation *parent = op->getParentOp();
  if (assumed || (isa<scf::IfOp, scf::ForOp>(parent) && !parent->isAncestor(block.getParentOp())))
    return b.import(op, operands, assumed);
  SmallVector<Assumption> made;
  Expr result = b.import(op, operands, &made);
  if (!made.empty())
    takenAsExact.insert(op);
  return result;
}

SmallVector<Expr> ElementAnalysis::evaluate(ValueRange values, Operation *owner,
                                            ArrayRef<Expr> loops) {
  Body body(*this, owner, loops);
  return llvm::map_to_vector(values, [&](Value value) { return body.valueOf(value); });
}

/// Questions reach an op at all sorts of indices, some out of range. So each op is evaluated again,
/// over its own loops.
SmallVector<std::pair<Operation *, Assumption>> ElementAnalysis::assumptions() {
  SmallVector<std::pair<Operation *, Assumption>> all;
  for (size_t next = 0; next < takenAsExact.size(); ++next) {
    Operation *op = takenAsExact[next], *owner = op->getParentOp();
    SmallVector<Assumption> made;
    if (owner->isAncestor(block.getParentOp())) {
      evaluate(op, [&](Value operand) { return scalar(operand); }, &made);
    } else {
      auto structured = dyn_cast<linalg::LinalgOp>(owner);
      SmallVector<Expr> loops = structured ? loopExtents(structured) : extents(owner->getResult(0));
      for (auto [slot, loop] : llvm::enumerate(loops))
        loop = loop ? b.variable(slot, loop) : b.integer(0);
      Body body(*this, owner, loops);
      evaluate(op, [&](Value operand) { return body.valueOf(operand); }, &made);
    }
    for (Assumption assumption : made)
      all.emplace_back(op, assumption);
  }
  return all;
}

Expr ElementAnalysis::evaluate(AffineExpr e, ArrayRef<Expr> dims, ArrayRef<Expr> symbols) {
  if (auto dim = dyn_cast<AffineDimExpr>(e))
    return dims[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(e))
    return b.integer(constant.getValue());
  if (auto symbol = dyn_cast<AffineSymbolExpr>(e))
    return symbol.getPosition() < symbols.size() ? symbols[symbol.getPosition()] : nullptr;

  auto binary = cast<AffineBinaryOpExpr>(e);
  Expr x = evaluate(binary.getLHS(), dims, symbols), y = evaluate(binary.getRHS(), dims, symbols);
  if (!x || !y)
    return nullptr;
  if (e.getKind() == AffineExprKind::Add || e.getKind() == AffineExprKind::Mul)
    return e.getKind() == AffineExprKind::Add ? b.add(x, y) : b.mul(x, y);
  if (y->bounds.lo < 0 || y->isInteger(0))
    return nullptr;
  if (e.getKind() == AffineExprKind::CeilDiv)
    return b.floorDiv(b.add(b.add(x, y), -1), y);
  Expr quotient = b.floorDiv(x, y);
  return e.getKind() == AffineExprKind::FloorDiv ? quotient : b.sub(x, b.mul(quotient, y));
}

Expr ElementAnalysis::evaluate(OpFoldResult size) {
  const std::optional<int64_t> constant = getConstantIntValue(size);
  return constant ? b.integer(*constant) : scalar(cast<Value>(size));
}

} // namespace mlir::flash
