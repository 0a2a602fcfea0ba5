// Elements of ops that move values without computing on them.
#include "flash/Analysis/ElementAnalysis.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flash {

static SmallVector<Expr> pick(ArrayRef<Expr> all, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return all[axis]; });
}

Expr ElementAnalysis::lookIntoView(Operation *op, ArrayRef<Expr> indices) {
  Value source = op->getOperand(0), result = op->getResult(0);
  if (!isa<RankedTensorType>(source.getType()))
    return nullptr;
  const SmallVector<Expr> sourceExtents = extents(source);
  if (llvm::any_of(sourceExtents, [](Expr size) { return size->isInteger(0); }))
    return nullptr;

  SmallVector<Expr> at;
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    for (auto [index, group] : llvm::zip_equal(indices, collapse.getReassociationIndices()))
      at.append(b.delinearize(index, pick(sourceExtents, group)));
    at.resize(sourceExtents.size(), b.integer(0)); // For a collapse to rank 0.
  } else if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    const SmallVector<Expr> sizes = extents(result);
    for (const ReassociationIndices &group : expand.getReassociationIndices())
      at.push_back(b.linearize(pick(indices, group), pick(sizes, group)));
  } else if (isa<tensor::ReshapeOp>(op)) {
    // Axes that both shapes share stay out of the arithmetic.
    const SmallVector<Expr> resultExtents = extents(result);
    ArrayRef<Expr> from = sourceExtents, to = resultExtents;
    SmallVector<Expr> trailing;
    for (; !from.empty() && !to.empty() && from.front() == to.front(); from = from.drop_front()) {
      at.push_back(indices.consume_front());
      to = to.drop_front();
    }
    for (; !from.empty() && !to.empty() && from.back() == to.back(); from = from.drop_back()) {
      trailing.push_back(indices.consume_back());
      to = to.drop_back();
    }
    at.append(b.delinearize(b.linearize(indices, to), from));
    at.append(trailing.rbegin(), trailing.rend());
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    const llvm::SmallBitVector dropped = slice.getDroppedDims();
    for (auto [axis, offset, stride] :
         llvm::enumerate(slice.getMixedOffsets(), slice.getMixedStrides())) {
      Expr index = dropped.test(axis) ? b.integer(0) : indices.consume_front();
      at.push_back(b.add(evaluate(offset), b.mul(index, evaluate(stride))));
    }
  } else {
    at.assign(indices.begin(), indices.end()); // A cast.
  }
  return element(source, at);
}

/// Concatenation, insertion and padding. Either the indices provably fall in one piece, or every
/// piece that they may fall in is arithmetic, as a mask assembled from blocks is.
Expr ElementAnalysis::lookIntoPieces(Operation *op, ArrayRef<Expr> indices) {
  struct Piece {
    Value tensor;
    SmallVector<Expr> offsets;
  };
  SmallVector<Piece> pieces; // Where they overlap, the first counts.
  Expr result = nullptr;     // Where there is none.
  const SmallVector<Expr> corner(indices.size(), b.integer(0));
  auto evaluateAll = [&](ArrayRef<OpFoldResult> sizes) {
    return llvm::map_to_vector(sizes, [&](OpFoldResult size) { return evaluate(size); });
  };

  if (auto concat = dyn_cast<tensor::ConcatOp>(op)) {
    SmallVector<Expr> offsets = corner;
    for (Value input : concat.getInputs()) {
      pieces.push_back({input, offsets});
      offsets[concat.getDim()] = b.add(offsets[concat.getDim()], extent(input, concat.getDim()));
    }
  } else if (auto insert = dyn_cast<tensor::InsertSliceOp>(op)) {
    if (!insert.hasUnitStride() || insert.getSourceType().getRank() != insert.getType().getRank())
      return nullptr;
    pieces = {{insert.getSource(), evaluateAll(insert.getMixedOffsets())},
              {insert.getDest(), corner}};
  } else if (auto pad = dyn_cast<tensor::PadOp>(op)) {
    Value filler = pad.getConstantPaddingValue();
    if (!filler ||
        (pad->isAncestor(filler.getParentBlock()->getParentOp()) && !scalar(filler)->isConstant()))
      return nullptr;
    pieces = {{pad.getSource(), evaluateAll(pad.getMixedLowPad())}};
    result = scalar(filler);
  } else {
    return nullptr;
  }

  const SmallVector<Expr> whole = extents(op->getResult(0));
  SmallVector<std::pair<Expr, Expr>> cases;
  for (const Piece &piece : pieces) {
    SmallVector<Expr> at, tests;
    for (auto [index, offset, size, limit] :
         llvm::zip_equal(indices, piece.offsets, extents(piece.tensor), whole)) {
      at.push_back(b.sub(index, offset));
      if (!offset->isInteger(0))
        tests.push_back(b.nonNegative(at.back()));
      if (b.add(offset, size) != limit)
        tests.push_back(b.less(at.back(), size));
    }
    Expr inside = b.all(tests);
    if (inside->isFalse())
      continue;
    if (inside->isTrue() && cases.empty())
      return element(piece.tensor, at);
    cases.emplace_back(inside, speculate(piece.tensor, at));
    if (!cases.back().second)
      return nullptr;
  }
  for (auto [inside, value] : llvm::reverse(cases))
    result = result ? b.select(inside, value, result) : value;
  return result;
}

} // namespace mlir::flash
