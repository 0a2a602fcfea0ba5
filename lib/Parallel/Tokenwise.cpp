#include "Tokenwise.h"

#include "flash/Dialect/DataOps.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash::parallel {

using Match = std::optional<Tokenwise>;

static Match matchLinalg(linalg::LinalgOp op, Value known, TokenAxis axis) {
  const auto isHarmless = [](Operation &step) {
    return isa<cf::AssertOp>(step) || isMemoryEffectFree(&step);
  };
  if (!op.hasPureTensorSemantics() || !llvm::all_of(*op.getBlock(), isHarmless))
    return std::nullopt;
  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  const AffineMap knownMap =
      known.getDefiningOp() == op
          ? op.getIndexingMapMatchingResult(cast<OpResult>(known))
          : maps[llvm::find(op->getOperands(), known) - op->getOperands().begin()];
  const auto loop = dyn_cast<AffineDimExpr>(knownMap.getResult(axis.dim));
  if (!loop || !linalg::isParallelIterator(op.getIteratorTypesArray()[loop.getPosition()]))
    return std::nullopt;

  Tokenwise match{.loop = loop.getPosition()};
  for (auto [operand, map] : llvm::zip_equal(op->getOpOperands(), maps)) {
    std::optional<TokenAxis> &found = match.operands.emplace_back();
    for (auto [dim, index] : llvm::enumerate(map.getResults())) {
      if (!index.isFunctionOfDim(match.loop))
        continue;
      if (found || index != loop)
        return std::nullopt;
      found = TokenAxis{static_cast<int64_t>(dim), axis.sequences};
    }
    if (!op.isDpsInit(&operand))
      continue;
    if (!found)
      return std::nullopt;
    match.results.push_back(*found);
  }
  return match;
}

/// For an op whose first operands are its tensors, all with their tokens on `source`.
static Tokenwise matchViews(Operation *op, TokenAxis source, TokenAxis result) {
  Tokenwise match;
  for (const Type type : op->getOperandTypes())
    match.operands.push_back(isa<TensorType>(type) ? std::optional(source) : std::nullopt);
  match.results.assign(op->getNumResults(), result);
  return match;
}

/// A group of `expanded` dimensions is [sequences..., tokens, 1...], and collapses into one.
static Match matchReshape(Operation *op, ArrayRef<ReassociationIndices> groups, Value expanded,
                          Value known, TokenAxis axis) {
  const ArrayRef<int64_t> shape = cast<ShapedType>(expanded.getType()).getShape();
  const bool knowsExpanded = known == expanded;
  const auto holdsTokens = [&](const auto &group) { return llvm::is_contained(group, axis.dim); };
  const int64_t number =
      knowsExpanded ? llvm::find_if(groups, holdsTokens) - groups.begin() : axis.dim;
  if (groups.empty())
    return std::nullopt;

  const int64_t first = groups[number].front();
  int64_t last = groups[number].back();
  while (last > (knowsExpanded ? axis.dim : first) && shape[last] == 1)
    --last;
  const ArrayRef<int64_t> outer = shape.slice(first, last - first);
  if (llvm::any_of(outer, [](int64_t size) { return size <= 0; }))
    return std::nullopt;
  const int64_t merged = llvm::product_of(outer);
  if (knowsExpanded ? last != axis.dim : axis.sequences % merged != 0)
    return std::nullopt;

  const TokenAxis apart{last, knowsExpanded ? axis.sequences : axis.sequences / merged};
  const TokenAxis together{number, apart.sequences * merged};
  return expanded == op->getOperand(0) ? matchViews(op, apart, together)
                                       : matchViews(op, together, apart);
}

static Match matchExtract(tensor::ExtractSliceOp op, Value known, TokenAxis axis) {
  const llvm::SmallBitVector kept = op.getDroppedDims().flip();
  const auto sourceDims = llvm::to_vector_of<int64_t>(kept.set_bits());
  const int64_t dim = known == op.getSource() ? axis.dim : sourceDims[axis.dim];

  bool isWhole = op.getStaticSizes()[dim] == op.getSourceType().getDimSize(dim);
  if (op.isDynamicSize(dim)) {
    auto size = op.getDynamicSize(dim).getDefiningOp<tensor::DimOp>();
    isWhole = size && size.getSource() == op.getSource() && size.getConstantIndex() == dim;
  }
  if (!isWhole || !kept[dim] || !isZeroInteger(op.getMixedOffsets()[dim]) ||
      !isOneInteger(op.getMixedStrides()[dim]))
    return std::nullopt;
  return matchViews(op, {dim, axis.sequences},
                    {llvm::find(sourceDims, dim) - sourceDims.begin(), axis.sequences});
}

Match matchTokenwise(Operation *op, Value known, TokenAxis axis) {
  const auto isUnusual = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor ? tensor.getEncoding() != nullptr : isa<ShapedType>(type);
  };
  if (llvm::any_of(op->getOperandTypes(), isUnusual) ||
      llvm::any_of(op->getResultTypes(), isUnusual))
    return std::nullopt;

  const auto alikeIf = [&](bool holds) {
    return holds ? Match(matchViews(op, axis, axis)) : std::nullopt;
  };
  const auto alikeAcross = [&](int64_t dim) { return alikeIf(dim != axis.dim); };
  return TypeSwitch<Operation *, Match>(op)
      .Case([&](linalg::LinalgOp structured) { return matchLinalg(structured, known, axis); })
      .Case([&](tensor::CollapseShapeOp reshape) {
        return matchReshape(op, reshape.getReassociationIndices(), reshape.getSrc(), known, axis);
      })
      .Case([&](tensor::ExpandShapeOp reshape) {
        return matchReshape(op, reshape.getReassociationIndices(), op->getResult(0), known, axis);
      })
      .Case([&](tensor::ExtractSliceOp extract) { return matchExtract(extract, known, axis); })
      .Case([&](tensor::ConcatOp concat) { return alikeAcross(concat.getDim()); })
      .Case([&](linalg::SoftmaxOp softmax) { return alikeAcross(softmax.getDimension()); })
      .Case([&](RepeatKvOp repeat) { return alikeAcross(repeat.getAxis()); })
      .Default([&](Operation *) {
        return alikeIf(isa<tensor::CastOp>(op) || OpTrait::hasElementwiseMappableTraits(op));
      });
}

/// Positions that the body computes, for a rotation or a mask, still count from the whole's start.
static void renumberTokens(RankEmitter &emit, linalg::LinalgOp op, const Tokenwise &match,
                           Value length) {
  SmallVector<linalg::IndexOp> positions;
  op.getBlock()->walk([&](linalg::IndexOp position) {
    if (position.getDim() == match.loop && position->getParentOfType<linalg::LinalgOp>() == op)
      positions.push_back(position);
  });
  if (positions.empty())
    return;
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPoint(op);
  const SourceFn sourceOf = emit.wholeIndex(match.results[0], length);
  for (linalg::IndexOp position : positions) {
    emit.setInsertionPoint(position);
    position.replaceAllUsesWith(sourceOf(emit.loopIndex(match.loop)).index);
    position.erase();
  }
}

Operation *cloneOnSlices(RankEmitter &emit, Operation *op, const Tokenwise &match,
                         ValueRange operands, Value length) {
  SmallVector<RankedTensorType, 1> types;
  for (auto [type, axis] : llvm::zip_equal(op->getResultTypes(), match.results))
    types.push_back(getSliceType(type, axis, emit.ranks));

  // Two views name the size of their result.
  const TokenAxis axis = match.results[0];
  const auto shrink = [&](SmallVector<OpFoldResult> sizes, int64_t dim) {
    const Value sequences = emit.index(axis.sequences);
    emit.require(emit.equal(emit.index(sizes[dim]), emit.mul(sequences, length)),
                 "shapes do not agree in their length");
    if (types[0].isDynamicDim(axis.dim))
      sizes[dim] = emit.mul(sequences, emit.share(length));
    else
      sizes[dim] = emit.getIndexAttr(types[0].getDimSize(axis.dim));
    return sizes;
  };
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    return tensor::ExpandShapeOp::create(emit, types[0], operands[0],
                                         expand.getReassociationIndices(),
                                         shrink(expand.getMixedOutputShape(), axis.dim));
  if (auto extract = dyn_cast<tensor::ExtractSliceOp>(op))
    return tensor::ExtractSliceOp::create(emit, types[0], operands[0], extract.getMixedOffsets(),
                                          shrink(extract.getMixedSizes(), match.operands[0]->dim),
                                          extract.getMixedStrides());

  Operation *local = emit.clone(*op);
  local->setOperands(operands);
  for (auto [result, type] : llvm::zip_equal(local->getResults(), types))
    result.setType(type);
  if (auto structured = dyn_cast<linalg::LinalgOp>(local))
    renumberTokens(emit, structured, match, length);
  return local;
}

} // namespace mlir::flash::parallel
