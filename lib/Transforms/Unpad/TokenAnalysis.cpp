// Which ops work token by token.
#include "TokenAnalysis.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash::unpad {

using Role = Tokenwise::Role;

static int rankOf(Value tensor) { return cast<RankedTensorType>(tensor.getType()).getRank(); }

/// Whether the size of a token is known, and not zero.
static bool isSized(const Placement &placement) {
  return placement && llvm::all_of(placement.rest, [](int64_t size) { return size > 0; });
}

int64_t TokenAnalysis::staticSize(Value tensor, unsigned dim) {
  Expr size = elements.extent(tensor, dim);
  return size->is(Kind::Integer) ? size->numbers[0] : ShapedType::kDynamic;
}

Placement TokenAnalysis::place(Value tensor, const Placement &like, int batchDim, int sequenceDim) {
  const bool sequenceFirst = batchDim == sequenceDim ? like.sequenceFirst : sequenceDim < batchDim;
  Placement placement{like.batch, batchDim, sequenceDim, sequenceFirst, {}};
  for (int dim : llvm::seq(rankOf(tensor)))
    if (!placement.holdsTokens(dim))
      placement.rest.push_back(staticSize(tensor, dim));
  return placement;
}

Placement TokenAnalysis::place(Value tensor, Batch &batch, Layout layout) {
  Placement like;
  like.batch = &batch;
  return place(tensor, like, batch.size == 1 ? layout.sequence : layout.batch, layout.sequence);
}

void TokenAnalysis::learnSizes(Value tensor, const Placement &placement) {
  if (placement.isMerged())
    return;
  placement.batch->sizes.insert(elements.extent(tensor, placement.batchDim));
  placement.batch->lengths.insert(elements.extent(tensor, placement.sequenceDim));
}

//===----------------------------------------------------------------------===//
// Linalg
//===----------------------------------------------------------------------===//

/// An assertion may stay: it then holds for the tokens that are computed.
static bool hasScalarBody(linalg::LinalgOp op) {
  const auto check = [](Operation *step) {
    const bool isHarmless = isa<cf::AssertOp>(step) || isMemoryEffectFree(step) ||
                            step->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
    return isHarmless && !isa<linalg::LinalgOp>(step) ? WalkResult::advance()
                                                      : WalkResult::interrupt();
  };
  return !op.getBlock()->walk(check).wasInterrupted();
}

/// The dimension that a loop indexes, or -1 if none; nothing if it is used in any other way.
static std::optional<int> findDim(AffineMap map, int loop) {
  int found = -1;
  for (auto [dim, index] : llvm::enumerate(map.getResults())) {
    if (!index.isFunctionOfDim(loop))
      continue;
    if (found >= 0 || !isa<AffineDimExpr>(index))
      return std::nullopt;
    found = dim;
  }
  return found;
}

/// Reads what the operand is a copy of, if that does not vary with `loop`. Exporters broadcast the
/// weights of a projection over the batch.
static bool skipBroadcast(Tokenwise::Operand &operand, int loop) {
  Value value = operand.value;
  AffineMap map = operand.map;
  while (map.isFunctionOfDim(loop)) {
    auto copy = value.getDefiningOp<linalg::LinalgOp>();
    if (!copy || copy.getNumDpsInputs() != 1 || copy->getNumResults() != 1 ||
        !llvm::hasSingleElement(*copy.getBlock()) ||
        copy.getBlock()->back().getOperand(0) != copy.getBlock()->getArgument(0))
      return false;
    const SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
    if (!maps[1].isPermutation())
      return false;
    map = maps[0].compose(inversePermutation(maps[1])).compose(map);
    value = copy->getOperand(0);
  }
  operand.value = value;
  operand.map = map;
  return true;
}

std::optional<Tokenwise> TokenAnalysis::matchLinalg(linalg::LinalgOp op, Value known,
                                                    const Placement &at) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!op.hasPureTensorSemantics() || !hasScalarBody(op) || maps.front().getNumSymbols() != 0)
    return std::nullopt;
  const AffineMap knownMap =
      known.getDefiningOp() == op
          ? op.getIndexingMapMatchingResult(cast<OpResult>(known))
          : maps[llvm::find(op->getOperands(), known) - op->getOperands().begin()];
  const auto b = dyn_cast<AffineDimExpr>(knownMap.getResult(at.batchDim));
  const auto s = dyn_cast<AffineDimExpr>(knownMap.getResult(at.sequenceDim));
  if (!b || !s)
    return std::nullopt;

  Tokenwise match;
  match.batchLoop = b.getPosition();
  match.sequenceLoop = s.getPosition();
  const SmallVector<utils::IteratorType> iterators = op.getIteratorTypesArray();
  if (!linalg::isParallelIterator(iterators[match.batchLoop]) ||
      !linalg::isParallelIterator(iterators[match.sequenceLoop]))
    return std::nullopt;

  for (auto [use, map] : llvm::zip_equal(op->getOpOperands(), maps)) {
    const std::optional<int> batchDim = findDim(map, match.batchLoop);
    const std::optional<int> sequenceDim = findDim(map, match.sequenceLoop);
    if (!batchDim || !sequenceDim)
      return std::nullopt;
    Tokenwise::Operand &operand = match.operands.emplace_back();
    operand.value = use.get();
    operand.map = map;

    if (*batchDim >= 0 && *sequenceDim >= 0) {
      const bool isOverwritten =
          op.isDpsInit(&use) && !op.payloadUsesValueFromOperand(&use) && map.isPermutation();
      operand.role = isOverwritten ? Role::Unread : Role::Tokens;
      operand.placement = place(use.get(), at, *batchDim, *sequenceDim);
      if (op.isDpsInit(&use))
        match.results.push_back(operand.placement);
    } else if (op.isDpsInit(&use)) {
      return std::nullopt;
    } else if (*batchDim >= 0 || *sequenceDim >= 0) {
      if (skipBroadcast(operand, *batchDim >= 0 ? match.batchLoop : match.sequenceLoop)) {
        map = operand.map;
        continue;
      }
      // Each token would need a copy of its sequence's matrix.
      if (op.getNumReductionLoops() != 0 && rankOf(use.get()) > 2)
        return std::nullopt;
      operand.role = *batchDim >= 0 ? Role::PerSequence : Role::PerPosition;
      operand.dim = std::max(*batchDim, *sequenceDim);
    }
  }
  // A broadcast that was skipped may have been all that gave some loop its size.
  if (!inversePermutation(concatAffineMaps(maps, op.getContext())))
    return std::nullopt;
  return match;
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

/// In row-major order a tensor is [outer, major, between, minor, inner], where major and minor are
/// the token axes. A reshape keeps that order, so it works token by token if both stay dimensions.
Placement TokenAnalysis::placeReshaped(Value to, Value from, const Placement &inFrom) {
  const auto [majorFrom, minorFrom] = std::minmax(inFrom.batchDim, inFrom.sequenceDim);
  const ArrayRef<int64_t> rest = inFrom.rest;
  const int64_t outer = llvm::product_of(rest.take_front(majorFrom));
  const int64_t between =
      llvm::product_of(rest.slice(majorFrom, std::max(minorFrom - majorFrom - 1, 0)));

  // The first dimension from `dim` on, other than of size 1, that so many elements precede; or -1.
  const auto skip = [&](int dim, int64_t elementCount) {
    for (int64_t passed = 1; dim < rankOf(to); ++dim) {
      const int64_t size = staticSize(to, dim);
      if (passed == elementCount && size != 1)
        return dim;
      if (size <= 0)
        break;
      passed *= size;
    }
    return -1;
  };
  const auto keepsTokenSize = [&](const Placement &placement) {
    return isSized(placement) && llvm::product_of(placement.rest) == llvm::product_of(rest);
  };

  const int major = skip(0, outer);
  if (major < 0)
    return {};
  if (Placement merged = place(to, inFrom, major, major); between == 1 && keepsTokenSize(merged))
    return merged;

  const int minor = skip(major + 1, between);
  if (minor < 0)
    return {};
  Placement split =
      inFrom.sequenceFirst ? place(to, inFrom, minor, major) : place(to, inFrom, major, minor);
  const auto agrees = [&](int dim, int dimFrom, const SmallPtrSetImpl<Expr> &spellings) {
    Expr size = elements.extent(to, dim);
    return spellings.contains(size) ||
           (!inFrom.isMerged() && size == elements.extent(from, dimFrom));
  };
  const bool fits = keepsTokenSize(split) &&
                    agrees(split.batchDim, inFrom.batchDim, inFrom.batch->sizes) &&
                    agrees(split.sequenceDim, inFrom.sequenceDim, inFrom.batch->lengths);
  return fits ? split : Placement();
}

std::optional<Tokenwise> TokenAnalysis::matchReshape(Operation *op, Value known,
                                                     const Placement &at) {
  const Value source = op->getOperand(0), result = op->getResult(0);
  if (known != source && known != result)
    return std::nullopt;
  const Placement inSource = known == source ? at : placeReshaped(source, result, at);
  const Placement inResult = known == result ? at : placeReshaped(result, source, at);
  Tokenwise match;
  match.operands.push_back({Role::Tokens, source, inSource, {}});
  match.results.push_back(inResult);
  return match;
}

/// Whether an extract_slice or insert_slice covers every token of `whole`, in order.
bool TokenAnalysis::spansTokens(Operation *op, Value whole, const Placement &inWhole) {
  auto slice = cast<OffsetSizeAndStrideOpInterface>(op);
  const auto spans = [&](int dim, const SmallPtrSetImpl<Expr> &spellings) {
    Expr size = slice.isDynamicSize(dim) ? elements.scalar(slice.getDynamicSize(dim))
                                         : elements.getBuilder().integer(slice.getStaticSize(dim));
    return isZeroInteger(slice.getMixedOffsets()[dim]) &&
           isOneInteger(slice.getMixedStrides()[dim]) &&
           (size == elements.extent(whole, dim) ||
            (!inWhole.isMerged() && spellings.contains(size)));
  };
  return spans(inWhole.batchDim, inWhole.batch->sizes) &&
         spans(inWhole.sequenceDim, inWhole.batch->lengths);
}

std::optional<Tokenwise> TokenAnalysis::matchSlice(Operation *op, Value known,
                                                   const Placement &at) {
  auto slice = cast<tensor::ExtractSliceOp>(op);
  const Value source = slice.getSource(), result = slice.getResult();
  const llvm::SmallBitVector kept = slice.getDroppedDims().flip();
  const auto sourceDims = llvm::to_vector_of<int>(kept.set_bits());

  const Placement inSource =
      known == source ? at : place(source, at, sourceDims[at.batchDim], sourceDims[at.sequenceDim]);
  if (!kept[inSource.batchDim] || !kept[inSource.sequenceDim] || !spansTokens(op, source, inSource))
    return std::nullopt;
  const auto resultDim = [&](int dim) { return llvm::find(sourceDims, dim) - sourceDims.begin(); };
  Tokenwise match;
  match.operands.push_back({Role::Tokens, source, inSource, {}});
  match.results.push_back(
      place(result, at, resultDim(inSource.batchDim), resultDim(inSource.sequenceDim)));
  return match;
}

/// For an op whose tensors all have their tokens in the same dimensions.
std::optional<Tokenwise> TokenAnalysis::matchAlike(Operation *op, const Placement &at) {
  const auto placeAlike = [&](Value value) {
    return place(value, at, at.batchDim, at.sequenceDim);
  };
  Tokenwise match;
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()))
      match.operands.push_back({Role::Tokens, operand, placeAlike(operand), {}});
  match.results.push_back(placeAlike(op->getResult(0)));
  return match;
}

std::optional<Tokenwise> TokenAnalysis::match(Operation *op, Value known, const Placement &at) {
  const auto isUnusual = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor ? tensor.getEncoding() || !tensor.getElementType().isSignlessIntOrIndexOrFloat()
                  : isa<ShapedType>(type);
  };
  if (!isSized(at) || op->getNumResults() == 0 || llvm::any_of(op->getOperandTypes(), isUnusual) ||
      llvm::any_of(op->getResultTypes(), isUnusual))
    return std::nullopt;

  const auto alikeIf = [&](bool holds) { return holds ? matchAlike(op, at) : std::nullopt; };
  std::optional<Tokenwise> match =
      TypeSwitch<Operation *, std::optional<Tokenwise>>(op)
          .Case([&](linalg::LinalgOp structured) { return matchLinalg(structured, known, at); })
          .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp>(
              [&](Operation *) { return matchReshape(op, known, at); })
          .Case([&](tensor::ExtractSliceOp) { return matchSlice(op, known, at); })
          .Case([&](tensor::CastOp) { return matchAlike(op, at); })
          .Case([&](tensor::ConcatOp concat) { return alikeIf(!at.holdsTokens(concat.getDim())); })
          .Case([&](linalg::SoftmaxOp softmax) {
            return alikeIf(!at.holdsTokens(softmax.getDimension()));
          })
          .Case([&](tensor::InsertSliceOp insert) {
            return alikeIf(rankOf(insert.getSource()) == rankOf(insert.getDest()) &&
                           spansTokens(op, insert.getDest(), at));
          })
          .Default(std::nullopt);

  const auto isUnsized = [](const Tokenwise::Operand &operand) {
    return operand.role == Role::Tokens && !isSized(operand.placement);
  };
  if (!match || llvm::any_of(match->operands, isUnsized) || !llvm::all_of(match->results, isSized))
    return std::nullopt;
  return match;
}

} // namespace mlir::flash::unpad
