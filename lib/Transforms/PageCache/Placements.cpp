// Follows the sequences and the tokens from attention's queries and results, in both directions, as
// far as the function's arguments and results.
#include "Decoder.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash::paging {

Placement Decoder::getPlacement(Value tensor, const Layout &layout) {
  Placement placement;
  if (sequence->vars)
    placement.sequences = analysis.getAxis(tensor, layout.batch);
  if (token->vars)
    placement.tokens = analysis.getAxis(tensor, layout.sequence);
  return placement;
}

/// A gather indexes its operands from within its body. Gives each tensor that it reads along a loop
/// of its result, with that dimension of both.
static SmallVector<std::tuple<Value, int, int>> findGathered(linalg::LinalgOp op) {
  SmallVector<std::tuple<Value, int, int>> found;
  for (auto read : op.getBlock()->getOps<tensor::ExtractOp>()) {
    for (auto [dim, index] : llvm::enumerate(read.getIndices())) {
      auto broadcast = index.getDefiningOp<arith::SelectOp>(); // size == 1 ? 0 : i
      auto loop = (broadcast ? broadcast.getFalseValue() : index).getDefiningOp<linalg::IndexOp>();
      if (!loop || op->getNumResults() != 1)
        continue;
      if (const std::optional<unsigned> own = op.getIndexingMapsArray().back().getResultPosition(
              getAffineDimExpr(loop.getDim(), op.getContext())))
        found.emplace_back(read.getTensor(), dim, *own);
    }
  }
  return found;
}

void Decoder::findPlacements() {
  // Only data has axes of its own. One tensor of zeros may serve ops that place them differently.
  DenseSet<Value> data;
  for (Value argument : function.getArguments())
    if (!droppedArguments.contains(argument))
      data.insert(argument);
  for (Operation &op : function.front()) {
    const auto readsData = [&](Operation *step) {
      const bool does =
          !isa<tensor::DimOp>(step) &&
          llvm::any_of(step->getOperands(), [&](Value x) { return data.contains(x); });
      return does ? WalkResult::interrupt() : WalkResult::advance();
    };
    if (isa<AttentionOp>(op) || op.walk(readsData).wasInterrupted())
      data.insert_range(op.getResults());
  }

  for (auto which : kBothAxes) {
    SmallVector<Value> pending;
    const auto place = [&](Value value, const std::optional<TokenAxis> &axis) {
      if (axis && data.contains(value) && !(placements[value].*which)) {
        placements[value].*which = axis;
        pending.push_back(value);
      }
    };
    const auto follow = [&](Operation *op, Value from) {
      const TokenAxis known = *(placements[from].*which);
      if (auto gather = dyn_cast_or_null<linalg::LinalgOp>(op)) {
        for (auto [tensor, dim, own] : findGathered(gather)) {
          const Value result = op->getResult(0);
          if (elements.extent(tensor, dim) != elements.extent(result, own))
            continue;
          if (from == result && known.dim == own)
            place(tensor, known.at(dim));
          if (from == tensor && known.dim == dim)
            place(result, known.at(own));
        }
      }
      const bool isLinked =
          op && (from.getDefiningOp() == op || llvm::is_contained(op->getOperands(), from));
      const std::optional<Tokenwise> match =
          isLinked ? analysis.follow(op, from, known) : std::nullopt;
      if (!match)
        return;
      for (auto [operand, axis] : llvm::zip_equal(op->getOperands(), match->operands))
        place(operand, axis);
      for (auto [result, axis] : llvm::zip_equal(op->getResults(), match->results))
        place(result, axis);
    };
    for (Layer &layer : layers) {
      const Layouts layouts = layer.attention.getOptions().layouts;
      const Value query = layer.attention.getQuery(), output = layer.attention->getResult(0);
      place(query, getPlacement(query, layouts.query).*which);
      place(output, getPlacement(output, layouts.result).*which);
      if (const Value lse = layer.attention.getLse())
        place(lse, getPlacement(lse, Layout::bhsd()).*which);

      // New keys may come from an argument of their own.
      for (Expr fresh : {layer.keys.fresh, layer.values.fresh})
        for (const ElementAnalysis::Origin &origin : elements.originsOf(fresh))
          for (auto [dim, index] : llvm::enumerate(origin.indices))
            if (index->vars && index == (which == kBothAxes[0] ? sequence : token))
              place(origin.tensor, analysis.getAxis(origin.tensor, dim));
    }
    while (!pending.empty()) {
      const Value value = pending.pop_back_val();
      follow(value.getDefiningOp(), value);
      for (Operation *user : value.getUsers())
        follow(function.front().findAncestorOpInBlock(*user), value);
    }
  }
}

std::optional<Placement> Decoder::findPlacement(Value value) const {
  const auto found = placements.find(value);
  return found == placements.end() ? std::nullopt : std::optional(found->second);
}

/// Slices from the end are cut to what there is, which may be nothing.
Expr Decoder::withTokens(Expr size) {
  Expr some = b.add(b.variable(kDistanceSlot, b.integer(INT32_MAX)), 1);
  return count->isConstant() ? size : b.substitute(size, count, some);
}

std::optional<Shape> Decoder::getShape(Value value, const Placement &placement) {
  if (!isa<RankedTensorType>(value.getType()))
    return isa<ShapedType>(value.getType()) ? std::nullopt : std::optional(Shape());
  SmallVector<Expr> sizes = elements.extents(value);
  const auto &[sequences, tokens] = placement;
  if (sequences)
    sizes[sequences->dim] = b.mul(sequences->outer, sequences->inner);
  if (tokens)
    sizes[tokens->dim] = sequences && sequences->dim == tokens->dim
                             ? b.divideExactly(sizes[tokens->dim], count)
                             : b.mul(tokens->outer, tokens->inner);
  for (Expr &size : sizes)
    size = size ? withTokens(size) : nullptr;
  if (!llvm::all_of(sizes, [](Expr size) { return size && size->isConstant(); }))
    return std::nullopt;
  return llvm::map_to_vector<4>(sizes, [](Expr size) { return size->integer(); });
}

/// A graph for one token cannot show an axis of tokens. There an argument is taken to have one if
/// it starts with an axis of length 1, or is a single integer. That is never wrong, since a caller
/// can give all tokens the same row.
bool Decoder::isPerToken(BlockArgument argument) const {
  if (placements.contains(argument))
    return true;
  auto type = dyn_cast<RankedTensorType>(argument.getType());
  if (token->vars || (!type && isa<ShapedType>(argument.getType())))
    return false;
  return type && type.getRank() > 0 ? type.getDimSize(0) == 1
                                    : getElementTypeOrSelf(argument).isIntOrIndex();
}

} // namespace mlir::flash::paging
