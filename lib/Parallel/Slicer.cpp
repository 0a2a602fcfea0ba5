#include "Slicer.h"

namespace mlir::flash::parallel {

Slice Slicer::getSlice(Value whole, TokenAxis axis) {
  for (const Slice &slice : slices.lookup(whole))
    if (slice.axis == axis)
      return slice;

  Operation *producer = whole.getDefiningOp();
  if (producer && !spread.contains(whole)) {
    if (const std::optional<Tokenwise> match = matchTokenwise(producer, whole, axis)) {
      const SmallVector<Slice, 1> results = computeOnSlices(producer, *match);
      for (auto [result, slice] : llvm::zip_equal(producer->getResults(), results))
        slices[result].insert(slices[result].begin(), slice);
      duplicated.insert(producer);
      return results[cast<OpResult>(whole).getResultNumber()];
    }
  }
  RankEmitter emit(producer ? producer->getNextNode() : &whole.getParentBlock()->front(), ranks);
  const Slice slice = emit.cut(whole, axis);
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
      emit.require(emit.equal(length, slice.length), "shapes do not agree in their length");
    else
      length = slice.length;
  }
  Operation *local = cloneOnSlices(emit, op, match, operands, length);
  SmallVector<Slice, 1> results;
  for (auto [result, axis] : llvm::zip_equal(local->getResults(), match.results))
    results.push_back({result, axis, length});
  return results;
}

std::optional<Slice> Slicer::findSpread(Value whole) const {
  return spread.contains(whole) ? std::optional(slices.at(whole).front()) : std::nullopt;
}

void Slicer::setSpread(RankEmitter &emit, Value whole, Slice slice) {
  slice.local = emit.castTo(slice.local, getSliceType(whole.getType(), slice.axis, ranks));
  slices[whole] = {slice};
  spread.insert(whole);
}

void Slicer::follow(Operation *op) {
  for (const Value operand : op->getOperands()) {
    const std::optional<Slice> slice = findSpread(operand);
    const auto match = slice ? matchTokenwise(op, operand, slice->axis) : std::nullopt;
    if (!match)
      continue;
    RankEmitter emit(op, ranks);
    const SmallVector<Slice, 1> results = computeOnSlices(op, *match);
    for (auto [result, local] : llvm::zip_equal(op->getResults(), results))
      setSpread(emit, result, local);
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
      size.replaceAllUsesWith(emit.mul(slice.length, emit.index(slice.axis.sequences)));
    }
    size.getSourceMutable().assign(slice.local);
  }
}

void Slicer::finish(Operation *function) {
  SmallVector<Operation *> ops;
  function->walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });

  // Users go first, so whatever uses remain are real.
  for (Operation *op : llvm::reverse(llvm::drop_begin(ops))) {
    for (Value result : op->getResults()) {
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
