// Which ops work token by token.
#include "flash/Analysis/TokenAnalysis.h"

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/DataOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash {

using Match = std::optional<Tokenwise>;

TokenAnalysis::TokenAnalysis(Block &block) : elements(block) {
  for (Operation &op : block)
    if (isAttentionCall(&op))
      learnSizes(&op);
}

void TokenAnalysis::restart(ElementAnalysis::Premises premises) {
  elements.restart(std::move(premises));
  for (auto call : elements.getBlock().getOps<AttentionCallOpInterface>())
    learnSizes(call);
}

/// Attention needs the axes of one name to have one size. Often nothing else tells that a dynamic
/// reshape after it undoes one before it.
void TokenAnalysis::learnSizes(Operation *attention) {
  const AttentionShape shape(attention);
  for (const View &view : shape.getViews()) {
    if (!isa<RankedTensorType>(view.getType()))
      continue;
    for (const View::Axis &axis : view.axes) {
      const auto [source, sourceAxis] = shape.getSource(axis.extent);
      if (source && !view.broadcasts(axis) && axis.surplus == sourceAxis->surplus)
        elements.unify(elements.extent(view.value, axis.dim),
                       elements.extent(source->value, sourceAxis->dim));
    }
  }
}

TokenAxis TokenAnalysis::getAxis(Value tensor, int dim) {
  Expr one = elements.getBuilder().integer(1);
  return {dim, one, elements.extent(tensor, dim), one};
}

//===----------------------------------------------------------------------===//
// Linalg
//===----------------------------------------------------------------------===//

SmallVector<linalg::IndexOp> getIndexOps(linalg::LinalgOp op) {
  SmallVector<linalg::IndexOp> found;
  op.getBlock()->walk([&](linalg::IndexOp index) {
    if (index->getParentOfType<linalg::LinalgOp>() == op)
      found.push_back(index);
  });
  return found;
}

/// An assertion may stay: it then holds for the tokens that are computed.
static bool hasHarmlessBody(linalg::LinalgOp op) {
  const auto check = [](Operation *step) {
    const bool isHarmless = isa<cf::AssertOp>(step) || isMemoryEffectFree(step) ||
                            step->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
    return isHarmless ? WalkResult::advance() : WalkResult::interrupt();
  };
  return !op.getBlock()->walk(check).wasInterrupted();
}

/// The axis must be a parallel loop that indexes each result in one dimension, and each input in
/// one or none. An index such as `i + k`, as in a convolution, mixes tokens.
static Match followLinalg(linalg::LinalgOp op, Value known, const TokenAxis &axis) {
  if (!op.hasPureTensorSemantics() || !hasHarmlessBody(op))
    return std::nullopt;
  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  const AffineMap knownMap =
      known.getDefiningOp() == op
          ? op.getIndexingMapMatchingResult(cast<OpResult>(known))
          : maps[llvm::find(op->getOperands(), known) - op->getOperands().begin()];
  const auto loop = dyn_cast<AffineDimExpr>(knownMap.getResult(axis.dim));
  if (!loop || knownMap.getNumSymbols() != 0 ||
      !linalg::isParallelIterator(op.getIteratorTypesArray()[loop.getPosition()]))
    return std::nullopt;

  Tokenwise match;
  match.loop = loop.getPosition();
  for (auto [operand, map] : llvm::zip_equal(op->getOpOperands(), maps)) {
    std::optional<TokenAxis> &found = match.operands.emplace_back();
    for (auto [dim, index] : llvm::enumerate(map.getResults())) {
      if (!index.isFunctionOfDim(match.loop))
        continue;
      if (found || index != loop)
        return std::nullopt;
      found = axis.at(dim);
    }
    if (!op.isDpsInit(&operand))
      continue;
    if (!found)
      return std::nullopt;
    match.results.push_back(*found);
  }
  return match;
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

/// For an op whose tensors all have the axis in the same place.
static Tokenwise matchAlike(Operation *op, const TokenAxis &axis) {
  Tokenwise match;
  for (const Type type : op->getOperandTypes())
    match.operands.push_back(isa<TensorType>(type) ? std::optional(axis) : std::nullopt);
  match.results.assign(op->getNumResults(), axis);
  return match;
}

/// For an op that takes its one result from its first operand; the others give sizes.
static Tokenwise matchView(Operation *op, const TokenAxis &source, const TokenAxis &result) {
  Tokenwise match{{source}, {result}};
  match.operands.resize(op->getNumOperands());
  return match;
}

/// In row-major order a tensor is [before, length, after], and a reshape changes none of the three.
/// The axis survives in the dimension of `to` that has only some of `before` ahead of it, and only
/// some of `after` behind it. From [B, S, 12, 64], before = B and after = 768:
///
///   to [B * S, 768]         dimension 0, with outer = B
///   to [B, S * 12, 64]      dimension 1, with inner = 12
///   to [B, S / 2, 1536]     nowhere: two tokens share a row
std::optional<TokenAxis> TokenAnalysis::reshape(const TokenAxis &axis, ArrayRef<Expr> from,
                                                ArrayRef<Expr> to) {
  ExprBuilder &b = elements.getBuilder();
  const auto isZero = [](Expr size) { return size->isInteger(0); };
  if (llvm::any_of(from, isZero) || llvm::any_of(to, isZero))
    return std::nullopt;
  const auto remainder = [&](Expr part, ArrayRef<Expr> factors, ArrayRef<Expr> divisors) {
    Expr total = b.mul(part, b.product(factors)), divisor = b.product(divisors);
    return total == divisor ? b.integer(1) : b.divideExactly(total, divisor);
  };

  // Only an axis of length 1 fits several dimensions, and then it prefers one of its own.
  std::optional<TokenAxis> found;
  for (const int dim : llvm::seq<int>(to.size())) {
    const TokenAxis fit{
        dim, remainder(axis.outer, from.take_front(axis.dim), to.take_front(dim)), axis.length,
        remainder(axis.inner, from.drop_front(axis.dim + 1), to.drop_front(dim + 1))};
    if (fit.outer && fit.inner && (!found || (fit.isWholeDim() && !found->isWholeDim())))
      found = fit;
  }
  return found;
}

Match TokenAnalysis::followReshape(Operation *op, Value known, const TokenAxis &axis) {
  const Value source = op->getOperand(0), result = op->getResult(0);
  if (known != source && known != result)
    return std::nullopt;
  const SmallVector<Expr> from = elements.extents(known);
  const SmallVector<Expr> to = elements.extents(known == source ? result : source);

  // An expansion or a collapse keeps the axis within its group, whatever the other sizes are.
  struct Span {
    int first, count;
  };
  Span inFrom{0, static_cast<int>(from.size())}, inTo{0, static_cast<int>(to.size())};
  SmallVector<ReassociationIndices> groups;
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    groups = expand.getReassociationIndices();
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op))
    groups = collapse.getReassociationIndices();
  for (auto [number, group] : llvm::enumerate(groups)) {
    Span joined{static_cast<int>(number), 1};
    Span apart{static_cast<int>(group.front()), static_cast<int>(group.size())};
    if (from.size() < to.size() ? joined.first == axis.dim : llvm::is_contained(group, axis.dim))
      std::tie(inFrom, inTo) =
          from.size() < to.size() ? std::pair(joined, apart) : std::pair(apart, joined);
  }

  std::optional<TokenAxis> other =
      reshape(axis.at(axis.dim - inFrom.first), ArrayRef(from).slice(inFrom.first, inFrom.count),
              ArrayRef(to).slice(inTo.first, inTo.count));
  if (!other)
    return std::nullopt;
  other->dim += inTo.first;
  return known == source ? matchView(op, axis, *other) : matchView(op, *other, axis);
}

/// An extract_slice or insert_slice must span the axis's dimension of `whole`, in order.
Match TokenAnalysis::followSlice(Operation *op, Value whole, Value part, Value known,
                                 const TokenAxis &axis) {
  auto slice = cast<OffsetSizeAndStrideOpInterface>(op);
  auto extract = dyn_cast<tensor::ExtractSliceOp>(op);
  llvm::SmallBitVector kept =
      extract ? extract.getDroppedDims() : cast<tensor::InsertSliceOp>(op).getDroppedDims();
  const auto wholeDims = llvm::to_vector_of<int>(kept.flip().set_bits());
  const int dim = known == part ? wholeDims[axis.dim] : axis.dim;

  Expr size = slice.isDynamicSize(dim) ? elements.scalar(slice.getDynamicSize(dim))
                                       : elements.getBuilder().integer(slice.getStaticSize(dim));
  if (!kept[dim] || size != elements.extent(whole, dim) ||
      !isZeroInteger(slice.getMixedOffsets()[dim]) || !isOneInteger(slice.getMixedStrides()[dim]))
    return std::nullopt;
  const TokenAxis inWhole = axis.at(dim);
  const TokenAxis inPart = axis.at(llvm::find(wholeDims, dim) - wholeDims.begin());
  if (extract)
    return matchView(op, inWhole, inPart);
  Tokenwise match = matchView(op, inPart, inWhole);
  match.operands[1] = inWhole;
  return match;
}

Match TokenAnalysis::follow(Operation *op, Value known, const TokenAxis &axis) {
  const auto isUnusual = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor ? tensor.getEncoding() != nullptr : isa<ShapedType>(type);
  };
  if (op->getNumResults() == 0 || llvm::any_of(op->getOperandTypes(), isUnusual) ||
      llvm::any_of(op->getResultTypes(), isUnusual))
    return std::nullopt;

  const auto alikeIf = [&](bool holds) { return holds ? Match(matchAlike(op, axis)) : Match(); };
  const auto alikeAcross = [&](int64_t dim) { return alikeIf(dim != axis.dim); };
  return TypeSwitch<Operation *, Match>(op)
      .Case([&](linalg::LinalgOp structured) { return followLinalg(structured, known, axis); })
      .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp>(
          [&](Operation *) { return followReshape(op, known, axis); })
      .Case([&](tensor::ExtractSliceOp slice) {
        return followSlice(op, slice.getSource(), slice.getResult(), known, axis);
      })
      .Case([&](tensor::InsertSliceOp slice) {
        return followSlice(op, slice.getDest(), slice.getSource(), known, axis);
      })
      .Case([&](tensor::ConcatOp concat) { return alikeAcross(concat.getDim()); })
      .Case([&](linalg::SoftmaxOp softmax) { return alikeAcross(softmax.getDimension()); })
      .Case([&](RepeatKvOp repeat) { return alikeAcross(repeat.getAxis()); })
      .Default([&](Operation *) {
        return alikeIf(isa<tensor::CastOp>(op) || OpTrait::hasElementwiseMappableTraits(op));
      });
}

} // namespace mlir::flash
