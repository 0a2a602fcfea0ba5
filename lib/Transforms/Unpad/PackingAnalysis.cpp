// An op can run on packed tokens if it works token by token along both of a batch's axes.
#include "PackingAnalysis.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash::unpad {

using Role = PackedTokenwise::Role;

int64_t PackingAnalysis::staticSize(Value tensor, unsigned dim) {
  Expr size = elements.extent(tensor, dim);
  return size->is(Kind::Integer) ? size->integer() : ShapedType::kDynamic;
}

Placement PackingAnalysis::place(Value tensor, Batch &batch, int batchDim, int sequenceDim,
                                 bool sequenceFirst) {
  Placement placement{&batch, batchDim, sequenceDim, sequenceFirst, {}};
  for (int dim : llvm::seq(cast<RankedTensorType>(tensor.getType()).getRank()))
    if (!placement.holdsTokens(dim))
      placement.rest.push_back(staticSize(tensor, dim));
  return placement;
}

Placement PackingAnalysis::place(Value tensor, Batch &batch, Layout layout) {
  const int batchDim = batch.size == 1 ? layout.sequence : layout.batch;
  return place(tensor, batch, batchDim, layout.sequence, layout.sequence < batchDim);
}

/// In a batch of one there is no axis of sequences, and that of positions stands for both.
PackingAnalysis::Axes PackingAnalysis::getAxes(Value tensor, const Placement &placement) {
  Axes axes{tokens.getAxis(tensor, placement.batchDim),
            tokens.getAxis(tensor, placement.sequenceDim)};
  const Batch &batch = *placement.batch;
  if (!placement.isMerged() || batch.size == 1)
    return axes;
  axes.sequences.length = ShapedType::isStatic(batch.size)
                              ? elements.getBuilder().integer(batch.size)
                              : elements.extent(batch.valid, 0);
  axes.positions.length = elements.extent(batch.valid, 1);
  TokenAxis &major = placement.sequenceFirst ? axes.positions : axes.sequences;
  TokenAxis &minor = placement.sequenceFirst ? axes.sequences : axes.positions;
  major.inner = minor.length;
  minor.outer = major.length;
  return axes;
}

/// The opposite of getAxes. Null if an axis is merged with anything but the other, or if there are
/// no such packed tensors.
Placement PackingAnalysis::place(Value tensor, Batch &batch, const Axes &axes) {
  const auto [sequences, positions] = axes;
  const auto isMajor = [](const TokenAxis &major, const TokenAxis &minor) {
    return major.outer->isInteger(1) && major.inner == minor.length &&
           minor.outer == major.length && minor.inner->isInteger(1);
  };
  const bool areApart = sequences.dim != positions.dim || batch.size == 1;
  const bool sequenceFirst =
      areApart ? positions.dim < sequences.dim : !isMajor(sequences, positions);
  const bool fits = areApart ? sequences.isWholeDim() && positions.isWholeDim()
                             : !sequenceFirst || isMajor(positions, sequences);
  if (!fits || !getElementTypeOrSelf(tensor).isSignlessIntOrIndexOrFloat())
    return {};
  Placement placement = place(tensor, batch, sequences.dim, positions.dim, sequenceFirst);
  return llvm::is_contained(placement.rest, 0) ? Placement() : placement;
}

/// Reads what the operand is a copy of, if that does not vary with `loop`. Exporters broadcast the
/// weights of a projection over the batch.
static bool skipBroadcast(PackedTokenwise::Operand &operand, int loop) {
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

/// Only a linalg op reads an operand along one of the two axes, or overwrites one unread.
static LogicalResult refineRoles(linalg::LinalgOp op, PackedTokenwise &match) {
  SmallVector<AffineMap> maps;
  for (auto [use, operand] : llvm::zip_equal(op->getOpOperands(), match.operands)) {
    operand.map = op.getMatchingIndexingMap(&use);
    if (op.isDpsInit(&use) && !op.payloadUsesValueFromOperand(&use) && operand.map.isPermutation())
      operand.role = Role::Unread;

    if (operand.role == Role::PerSequence || operand.role == Role::PerPosition) {
      const int loop = operand.role == Role::PerSequence ? match.batchLoop : match.sequenceLoop;
      if (skipBroadcast(operand, loop))
        operand.role = Role::Shared;
      else if (op.getNumReductionLoops() != 0 && operand.map.getNumResults() > 2)
        return failure(); // Each token would need a copy of its sequence's matrix.
    }
    maps.push_back(operand.map);
  }
  // A broadcast that was skipped may have been all that gave some loop its size.
  return success(bool(inversePermutation(concatAffineMaps(maps, op.getContext()))));
}

std::optional<PackedTokenwise> PackingAnalysis::match(Operation *op, Value known,
                                                      const Placement &at) {
  const Axes axes = getAxes(known, at);
  const std::optional<Tokenwise> sequences = tokens.follow(op, known, axes.sequences);
  const std::optional<Tokenwise> positions = tokens.follow(op, known, axes.positions);
  if (!sequences || !positions)
    return std::nullopt;

  PackedTokenwise match;
  match.batchLoop = sequences->loop;
  match.sequenceLoop = positions->loop;
  for (auto [value, b, s] :
       llvm::zip_equal(op->getOperands(), sequences->operands, positions->operands)) {
    PackedTokenwise::Operand &operand = match.operands.emplace_back();
    operand.value = value;
    if (b && s) {
      operand.role = Role::Tokens;
      operand.placement = place(value, *at.batch, Axes{*b, *s});
      if (!operand.placement)
        return std::nullopt;
    } else if (b || s) {
      operand.role = b ? Role::PerSequence : Role::PerPosition;
      operand.dim = (b ? b : s)->dim;
    }
  }
  for (auto [value, b, s] :
       llvm::zip_equal(op->getResults(), sequences->results, positions->results))
    if (!match.results.emplace_back(place(value, *at.batch, Axes{b, s})))
      return std::nullopt;

  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    if (failed(refineRoles(structured, match)))
      return std::nullopt;
  return match;
}

} // namespace mlir::flash::unpad
