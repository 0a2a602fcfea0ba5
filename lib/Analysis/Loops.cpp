// Elements of loops with a closed form: those that exporters write for a scatter, and those with
// which models count their real tokens.
#include "flash/Analysis/ElementAnalysis.h"

#include "flash/Analysis/Frame.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flash {

/// Loops from zero, each within the last, that carry one tensor and set one element of it a turn.
struct ElementAnalysis::Nest {
  static std::optional<Nest> match(Operation *op, ElementAnalysis &analysis);

  Operation *outermost;
  Value start;
  SmallVector<Expr> counts;
  tensor::InsertOp insert;
  Value guard; ///< Without which a turn sets nothing; may be null.
};

std::optional<ElementAnalysis::Nest> ElementAnalysis::Nest::match(Operation *op,
                                                                  ElementAnalysis &analysis) {
  Nest nest{.outermost = op};
  Value carried;
  while (auto loop = dyn_cast_or_null<scf::ForOp>(op)) {
    if (loop.getNumResults() != 1 || !isZeroInteger(loop.getLowerBound()) ||
        !isOneInteger(loop.getStep()) || (carried && loop.getInitArgs()[0] != carried) ||
        nest.outermost->isAncestor(loop.getUpperBound().getParentBlock()->getParentOp()))
      return std::nullopt;
    if (!carried)
      nest.start = loop.getInitArgs()[0];
    nest.counts.push_back(analysis.scalar(loop.getUpperBound()));
    carried = loop.getRegionIterArg(0);
    op = loop.getYieldedValues()[0].getDefiningOp();
  }
  if (auto branch = dyn_cast_or_null<scf::IfOp>(op);
      branch && branch.getNumResults() == 1 && branch.elseYield().getOperand(0) == carried) {
    nest.guard = branch.getCondition();
    op = branch.thenYield().getOperand(0).getDefiningOp();
  }
  nest.insert = dyn_cast_or_null<tensor::InsertOp>(op);
  if (!nest.insert || nest.insert.getDest() != carried || nest.counts.size() > Frame::kMaxRank)
    return std::nullopt;
  return nest;
}

Expr ElementAnalysis::findCarriedExtent(Operation *loop, unsigned axis) {
  const std::optional<Nest> nest = Nest::match(loop, *this);
  return nest ? extent(nest->start, axis) : nullptr;
}

Expr ElementAnalysis::lookIntoLoop(Operation *op, ArrayRef<Expr> indices) {
  const std::optional<Nest> nest = Nest::match(op, *this);
  if (!nest || indices.size() > Frame::kMaxRank)
    return nullptr;
  Expr sum = lookIntoScan(*nest, indices);
  return sum ? sum : lookIntoScatter(*nest, indices);
}

/// x[.., k + 1, ..] += x[.., k, ..] over a tensor of ones.
Expr ElementAnalysis::lookIntoScan(const Nest &nest, ArrayRef<Expr> indices) {
  tensor::InsertOp insert = nest.insert;
  auto add = insert.getScalar().getDefiningOp<arith::AddIOp>();
  if (!add || nest.guard || !(add.getType().isInteger(32) || add.getType().isInteger(64)))
    return nullptr;
  const SmallVector<Expr> counters = Frame(b, nest.counts).getIndices();
  const auto placeRead = [&](Value term) {
    auto read = term.getDefiningOp<tensor::ExtractOp>();
    return read && read.getTensor() == insert.getDest()
               ? evaluate(read.getIndices(), nest.outermost, counters)
               : SmallVector<Expr>();
  };
  const SmallVector<Expr> to = evaluate(insert.getIndices(), nest.outermost, counters);
  SmallVector<Expr> from = placeRead(add.getLhs()), own = placeRead(add.getRhs());
  if (from == to)
    std::swap(from, own);
  if (own != to || from.size() != to.size() || llvm::is_contained(to, nullptr) ||
      llvm::is_contained(from, nullptr))
    return nullptr;

  // Each counter must run along the whole of an axis of its own.
  const SmallVector<Expr> sizes = extents(nest.start);
  Expr along = nullptr;
  VarSet used = 0;
  for (auto [source, target, size, index] : llvm::zip_equal(from, to, sizes, indices)) {
    const bool isSummed = !along && target == b.add(source, 1);
    Expr count = source->is(Kind::Var) ? source->extent() : b.integer(1);
    if ((!isSummed && target != source) || source->dependsOn(used) ||
        !(source->isInteger(0) || llvm::is_contained(counters, source)) ||
        b.add(count, isSummed) != size)
      return nullptr;
    used |= source->vars;
    along = isSummed ? index : along;
  }
  if (!along || used != varsOf(counters) ||
      !element(nest.start, Frame(b, sizes).getIndices())->isInteger(1))
    return nullptr;
  return b.add(along, 1);
}

/// A sum of integers that are all 0, or all 1.
Expr ElementAnalysis::lookIntoCount(linalg::LinalgOp op, ArrayRef<Expr> indices) {
  auto add = op->getNumResults() == 1 && op.hasPureTensorSemantics()
                 ? op.getBlock()->getTerminator()->getOperand(0).getDefiningOp<arith::AddIOp>()
                 : nullptr;
  if (!add || !(add.getType().isInteger(32) || add.getType().isInteger(64)) ||
      !llvm::is_contained(add->getOperands(), op.getRegionOutputArgs()[0]))
    return nullptr;
  const SmallVector<Expr> sizes = loopExtents(op);
  const AffineMap written = op.getIndexingMapsArray().back();
  if (sizes.size() > Frame::kMaxRank || llvm::is_contained(sizes, nullptr) ||
      !written.isProjectedPermutation(/*allowZeroInResults=*/true))
    return nullptr;
  const Value own = add->getOperand(add.getLhs() == op.getRegionOutputArgs()[0]);
  Expr total = evaluate(own, op, Frame(b, sizes).getIndices()).front();
  if (!total || !(total->isInteger(0) || total->isInteger(1)) ||
      !element(op.getDpsInits()[0], indices)->isInteger(0))
    return nullptr;
  for (auto [loop, size] : llvm::enumerate(sizes))
    if (!written.isFunctionOfDim(loop))
      total = b.mul(total, size);
  return total;
}

/// A scatter that fills a box is an insertion, as when new keys go to consecutive positions.
Expr ElementAnalysis::lookIntoScatter(const Nest &nest, ArrayRef<Expr> indices) {
  tensor::InsertOp insert = nest.insert;
  Frame turns(b, nest.counts);
  SmallVector<Expr> targets;
  do {
    targets = evaluate(insert.getIndices(), nest.outermost, turns.getIndices());
    if (llvm::is_contained(targets, nullptr))
      return nullptr;
  } while (turns.refine(targets, varsOf(turns.getIndices())));

  if (nest.guard &&
      evaluate(nest.guard, nest.outermost, turns.getIndices()).front() != b.boolean(true))
    return nullptr;

  // Each target must be a corner, plus at most one variable of its own.
  const Axis vars = flatten(turns.getAxes());
  DenseMap<Expr, Expr> turn;
  SmallVector<Expr> tests;
  for (auto [target, index, size] : llvm::zip_equal(targets, indices, extents(nest.start))) {
    const auto *var = llvm::find_if(vars, [&](Expr x) { return target->dependsOn(x->vars); });
    const bool moves = var != vars.end();
    Expr corner = moves ? b.sub(target, *var) : target, at = b.sub(index, corner);
    Expr width = moves ? (*var)->extent() : b.integer(1);
    if (corner->dependsOn(varsOf(vars)) || (moves && !turn.try_emplace(*var, at).second))
      return nullptr;
    if (!corner->isInteger(0) || width != size)
      tests.append({b.nonNegative(at), b.less(at, width)});
  }
  Expr inside = b.all(tests);
  if (turn.size() != vars.size() || !inside->isConstant())
    return nullptr;
  if (inside->isFalse())
    return element(nest.start, indices);
  const SmallVector<Expr> counters = llvm::map_to_vector(
      turns.getIndices(), [&](Expr counter) { return b.substitute(counter, turn); });
  return evaluate(insert.getScalar(), nest.outermost, counters).front();
}

} // namespace mlir::flash
