#include "Slicer.h"

#include "SliceTokenwise.h"

namespace mlir::flash::parallel {

static bool hasStaticSequences(const TokenAxis &axis) {
  return axis.outer->isConstant() && axis.inner->isConstant();
}

/// The op before which a value's slice is cut.
static Operation *getPlaceAfter(Value whole) {
  Operation *producer = whole.getDefiningOp();
  return producer ? producer->getNextNode() : &whole.getParentBlock()->front();
}

Value Slicer::emitSize(RankEmitter &emit, Expr size) {
  ImplicitLocOpBuilder &builder = materializer.getBuilder();
  builder.restoreInsertionPoint(emit.saveInsertionPoint());
  builder.setLoc(emit.getLoc());
  return emit.index(materializer.size(size));
}

/// Whether the sizes of the axis can be computed before `place`. A dynamic batch that is merged
/// into it may be known only from a later reshape.
bool Slicer::canMeasure(Value whole, const TokenAxis &axis, Operation *place) {
  if (hasStaticSequences(axis))
    return true;
  const auto comesLater = [&](Expr e) {
    return e->value && !dominance.properlyDominates(e->value, place);
  };
  return cast<ShapedType>(whole.getType()).isDynamicDim(axis.dim) &&
         llvm::none_of(std::array{axis.outer, axis.length, axis.inner},
                       [&](Expr size) { return findNode(size, comesLater); });
}

std::optional<Tokenwise> Slicer::match(Operation *op, Value known, const TokenAxis &axis) {
  std::optional<Tokenwise> match = analysis.follow(op, known, axis);
  if (!match)
    return std::nullopt;
  for (auto [operand, at] : llvm::zip_equal(op->getOperands(), match->operands))
    if (at && !canMeasure(operand, *at, getPlaceAfter(operand)))
      return std::nullopt;
  for (auto [result, at] : llvm::zip_equal(op->getResults(), match->results))
    if (!canMeasure(result, at, op))
      return std::nullopt;
  return match;
}

Slice Slicer::getSlice(Value whole, const TokenAxis &axis) {
  for (const Slice &slice : slices.lookup(whole))
    if (slice.axis == axis)
      return slice;

  Operation *producer = whole.getDefiningOp();
  if (producer && !spread.contains(whole)) {
    if (const std::optional<Tokenwise> tokenwise = match(producer, whole, axis)) {
      const SmallVector<Slice, 1> results = computeOnSlices(producer, *tokenwise);
      for (auto [result, slice] : llvm::zip_equal(producer->getResults(), results))
        slices[result].insert(slices[result].begin(), slice);
      duplicated.insert(producer);
      return results[cast<OpResult>(whole).getResultNumber()];
    }
  }

  // A dynamic batch may be empty, and then the dimension's size does not tell the length.
  RankEmitter emit(getPlaceAfter(whole), ranks);
  const Value outer = emitSize(emit, axis.outer), inner = emitSize(emit, axis.inner);
  const Value length = hasStaticSequences(axis)
                           ? emit.div(emit.dim(whole, axis.dim), emit.mul(outer, inner))
                           : emitSize(emit, axis.length);
  const Slice slice = emit.cut(whole, axis, {outer, length, inner});
  slices[whole].push_back(slice);
  return slice;
}

SmallVector<Slice, 1> Slicer::computeOnSlices(Operation *op, const Tokenwise &match) {
  RankEmitter emit(op, ranks);
  SmallVector<Value> operands(op->getOperands());
  Value length;
  for (auto [operand, axis] : llvm::zip_equal(operands, match.operands)) {
    if (!axis)
      continue;
    const Slice slice = getSlice(operand, *axis);
    operand = slice.local;
    // Lengths that differ may still give slices of one size.
    if (length)
      emit.require(emit.equal(length, slice.sizes.length), "shapes do not agree in their length");
    else
      length = slice.sizes.length;
  }

  // Results differ only in which of their dimensions holds the axis.
  const TokenAxis &first = match.results.front();
  const AxisSizes sizes{emitSize(emit, first.outer), length, emitSize(emit, first.inner)};
  Operation *local = cloneOnSlices(emit, op, match, operands, sizes);
  SmallVector<Slice, 1> results;
  for (auto [result, axis] : llvm::zip_equal(local->getResults(), match.results))
    results.push_back({result, axis, sizes});
  return results;
}

std::optional<Slice> Slicer::findSpread(Value whole) const {
  return spread.contains(whole) ? std::optional(slices.at(whole).front()) : std::nullopt;
}

bool Slicer::isSpreadAlong(Value whole, int dim) {
  const std::optional<Slice> slice = findSpread(whole);
  return slice && slice->axis == analysis.getAxis(whole, dim);
}

void Slicer::setSpread(Value whole, const Slice &slice) {
  slices[whole] = {slice};
  spread.insert(whole);
}

void Slicer::setSpread(RankEmitter &emit, Value whole, Value local, int dim, Value length) {
  const Value one = emit.index(1);
  local = emit.castTo(local, getSliceType(whole.getType(), dim, /*sequences=*/1, ranks));
  setSpread(whole, {local, analysis.getAxis(whole, dim), {one, length, one}});
}

void Slicer::follow(Operation *op) {
  for (const Value operand : op->getOperands()) {
    const std::optional<Slice> slice = findSpread(operand);
    const auto tokenwise = slice ? match(op, operand, slice->axis) : std::nullopt;
    if (!tokenwise)
      continue;
    for (auto [result, local] : llvm::zip_equal(op->getResults(), computeOnSlices(op, *tokenwise)))
      setSpread(result, local);
    retire(op);
    return;
  }
}

/// Asking for a size is no reason to gather a tensor.
void Slicer::redirectSizes(Value whole, const Slice &slice) {
  for (Operation *user : llvm::to_vector(whole.getUsers())) {
    auto size = dyn_cast<tensor::DimOp>(user);
    if (!size || !size.getConstantIndex())
      continue;
    if (size.getConstantIndex() == slice.axis.dim) {
      RankEmitter emit(size, ranks);
      size.replaceAllUsesWith(emit.wholeSize(slice.sizes));
    }
    size.getSourceMutable().assign(slice.local);
  }
}

void Slicer::finish(Operation *function) {
  if (!slices.empty())
    materializer.checkAssumptions();
  SmallVector<Operation *> ops;
  function->walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });

  // Users go first, so whatever uses remain are real.
  for (Operation *op : llvm::reverse(llvm::drop_begin(ops))) {
    for (Value result : op->getResults()) {
      if (const Value replacement = replacements.lookup(result))
        result.replaceAllUsesWith(replacement);
      if (const auto known = slices.find(result);
          known != slices.end() && (spread.contains(result) || duplicated.contains(op)))
        redirectSizes(result, known->second.front());
      if (const std::optional<Slice> slice = findSpread(result); slice && !result.use_empty()) {
        RankEmitter emit(op, ranks);
        result.replaceAllUsesWith(emit.castTo(emit.join(*slice), result.getType()));
      }
    }
    // The assertions of an op that was duplicated are now made by the rank that has the token.
    if (retired.contains(op) || (duplicated.contains(op) && op->use_empty()) ||
        isOpTriviallyDead(op))
      op->erase();
  }
}

} // namespace mlir::flash::parallel
