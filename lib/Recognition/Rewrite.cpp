// Builds flash.attention from a match. Transposes on either side become its layouts:
//
//   %q = transpose %x      %p = softmax(%q . %k)           %y = flash.attention %x, %k, %v
//   %o = %p . %v           %y = transpose %o        ==>         with query and result bshd
#include "Match.h"
#include "flash/Analysis/Materializer.h"

#include "flash/Dialect/AttentionOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <array>

namespace mlir::flash {
namespace {

/// A tensor that holds the attention's result.
struct Destination {
  Value tensor;
  SmallVector<Axis> axes;
};

/// The batch, head, sequence and width axes of an operand.
using LogicalAxes = std::array<Axis, 4>;

SmallVector<Axis> arrange(const LogicalAxes &logical, Layout layout) {
  SmallVector<Axis> axes(4);
  for (auto [dim, axis] : llvm::zip_equal(
           std::array{layout.batch, layout.head, layout.sequence, layout.width}, logical))
    axes[dim] = axis;
  return axes;
}

/// Every layout, the usual ones first.
const SmallVector<Layout> &allLayouts() {
  static const SmallVector<Layout> layouts = [] {
    SmallVector<Layout> all{Layout::bhsd(), Layout::bshd(), Layout::sbhd()};
    std::array dims{0, 1, 2, 3};
    while (std::next_permutation(dims.begin(), dims.end()))
      if (const Layout layout{dims[0], dims[1], dims[2], dims[3]}; !llvm::is_contained(all, layout))
        all.push_back(layout);
    return all;
  }();
  return layouts;
}

class Rewriter {
public:
  Rewriter(MatchContext &cx, Materializer &materializer, const Attention &match)
      : cx(cx), b(cx.b), materializer(materializer), match(match), roles(match.roles) {}

  /// Appends each old value with the new one that replaces it.
  void rewrite(SmallVectorImpl<std::pair<Value, Value>> &replacements);

private:
  std::optional<SmallVector<Axis>> axesAfter(Operation *op, const Destination &before);
  Destination followCopies();
  Type chooseElementType(const Destination &last);
  Value createOperand(Expr e, const LogicalAxes &logical, Type element, Layout &layout);
  Value createBroadcast(Expr e, ArrayRef<Axis> axes, Type element);
  void addScoring(AttentionOperands &operands, AttentionOptions &options);
  void addVisibility(AttentionOperands &operands, AttentionOptions &options);
  Expr finishRows(Expr output);

  MatchContext &cx;
  ExprBuilder &b;
  Materializer &materializer;
  const Attention &match;
  const Roles &roles;
};

} // namespace

/// The axes of an op's result, if it only reshapes, transposes or casts `before`.
std::optional<SmallVector<Axis>> Rewriter::axesAfter(Operation *op, const Destination &before) {
  if (!isElementwiseOrView(op) || isa<tensor::ExtractSliceOp>(op) || op->getNumResults() != 1 ||
      !isa<RankedTensorType>(op->getResult(0).getType()))
    return std::nullopt;
  const SmallVector<Expr> extents = cx.analysis.extents(op->getResult(0));
  SmallVector<Axis> axes(extents.size());

  if (!isa<linalg::LinalgOp>(op)) {
    const Axis vars = flatten(before.axes);
    ArrayRef<Expr> ahead = vars;
    for (auto [axis, extent] : llvm::zip_equal(axes, extents)) {
      while (sizeOf(b, axis) != extent && !ahead.empty())
        axis.push_back(ahead.consume_front());
      if (sizeOf(b, axis) != extent)
        return std::nullopt;
    }
    return ahead.empty() ? std::optional(axes) : std::nullopt;
  }

  if (extents.size() > Frame::kMaxRank)
    return std::nullopt;
  const SmallVector<Expr> indices = Frame(b, extents).getIndices();
  for (Expr e = cx.analysis.element(op->getResult(0), indices);; e = e->operand(0)) {
    for (const ElementAnalysis::Origin &origin : cx.analysis.originsOf(e)) {
      if (origin.tensor != before.tensor || varsOf(origin.indices) != varsOf(indices))
        continue;
      for (auto [index, axis] : llvm::zip_equal(origin.indices, before.axes)) {
        const size_t at = llvm::find(indices, index) - indices.begin();
        if (axis.empty())
          continue;
        if (at == indices.size() || !axes[at].empty() || extents[at] != sizeOf(b, axis))
          return std::nullopt;
        axes[at] = axis;
      }
      return axes;
    }
    if (!e->is(Kind::Cast))
      return std::nullopt;
  }
}

/// The last copy in the chain of reshapes, transposes and casts that alone uses the result.
Destination Rewriter::followCopies() {
  Destination current{match.root, match.rootAxes}, last = current;
  for (unsigned steps = 0; steps < kMaxBranches; ++steps) {
    auto users = llvm::make_filter_range(current.tensor.getUsers(),
                                         [](Operation *op) { return !isa<tensor::DimOp>(op); });
    if (!llvm::hasSingleElement(users))
      break;
    Operation *user = current.tensor.getParentBlock()->findAncestorOpInBlock(**users.begin());
    std::optional<SmallVector<Axis>> axes = user ? axesAfter(user, current) : std::nullopt;
    // A cast back to a wider type must keep the rounding before it.
    const Type type = getElementTypeOrSelf(current.tensor);
    if (!axes || narrower(getElementTypeOrSelf(user->getResult(0)), type) !=
                     getElementTypeOrSelf(user->getResult(0)))
      break;
    current = {user->getResult(0), std::move(*axes)};
    if (isa<linalg::LinalgOp>(user))
      last = current;
  }
  return last;
}

/// 16 bits, if the operands have no more and the source rounds to them on the way out as well.
Type Rewriter::chooseElementType(const Destination &last) {
  auto storedAs = [](Expr e) {
    const bool widens = e->is(Kind::Cast) && narrower(e->type, e->operand(0)->type) != e->type;
    return widens ? e->operand(0)->type : e->type;
  };
  const Type type = storedAs(match.scores.query);
  const bool fits = isa<Float16Type, BFloat16Type>(type) && storedAs(match.scores.key) == type &&
                    storedAs(match.weights.values) == type;
  const bool rounds = match.weights.precision == type || match.product->type == type ||
                      getElementTypeOrSelf(last.tensor) == type;
  return fits && rounds ? type : cx.f32;
}

Value Rewriter::createOperand(Expr e, const LogicalAxes &logical, Type element, Layout &layout) {
  e = b.cast(e, element);
  std::optional<unsigned> best;
  layout = Layout::bhsd();
  for (Layout candidate : allLayouts()) {
    const std::optional<unsigned> rank =
        materializer.rankView(e, arrange(logical, candidate), element);
    if (rank && (!best || *rank < *best))
      std::tie(best, layout) = std::pair(rank, candidate);
    if (best == 0U)
      break;
  }
  return materializer.tensor(e, arrange(logical, layout), element);
}

/// The tensor at its smallest: an axis that `e` does not vary along has size 1.
Value Rewriter::createBroadcast(Expr e, ArrayRef<Axis> axes, Type element) {
  if (!e)
    return nullptr;
  auto needed = [&](const Axis &axis) { return e->dependsOn(varsOf(axis)) ? axis : Axis(); };
  return materializer.tensor(isa<FloatType>(element) ? b.cast(e, element) : e,
                             llvm::map_to_vector(axes, needed), element);
}

void Rewriter::addScoring(AttentionOperands &operands, AttentionOptions &options) {
  const Scores &scores = match.scores;
  if (scores.runtimeScale)
    operands.runtimeScale = createBroadcast(
        b.apply(Kind::Mul, scores.runtimeScale, b.real(scores.scale, cx.f32)), {}, cx.f32);
  else
    options.scale = scores.scale;
  options.cap = scores.cap;

  operands.slopes = createBroadcast(match.masking.slopes, {roles.batch, roles.heads()}, cx.f32);
  operands.sinks = createBroadcast(match.weights.sink, {roles.heads()}, cx.f32);
  if (Expr bias = match.masking.bias) {
    const bool widened =
        bias->is(Kind::Cast) && isa<Float16Type, BFloat16Type>(bias->operand(0)->type);
    operands.bias = createBroadcast(bias, {roles.batch, roles.heads(), roles.queries, roles.keys},
                                    widened ? bias->operand(0)->type : cx.f32);
  }
}

void Rewriter::addVisibility(AttentionOperands &operands, AttentionOptions &options) {
  const Visibility &v = match.masking.visibility;
  Builder types(b.getContext());
  auto integerType = [&](ArrayRef<Expr> exprs) {
    auto fits = [](Expr e) { return e->bounds.lo >= INT32_MIN && e->bounds.hi <= INT32_MAX; };
    return types.getIntegerType(llvm::all_of(exprs, fits) ? 32 : 64);
  };

  options.mask = v.right == 0 ? Mask::Causal : Mask::None;
  options.windowLeft = v.left;
  options.windowRight = v.right == 0 ? std::nullopt : v.right;
  if (v.offset && !v.offset->isInteger(0)) {
    if (v.offset == bottomRightOffset(b, roles))
      options.alignment = Alignment::BottomRight;
    else
      operands.offsets = createBroadcast(v.offset, {roles.batch}, integerType(v.offset));
  }

  operands.queryValid =
      createBroadcast(v.queryValid, {roles.batch, roles.queries}, types.getI1Type());
  operands.keyValid = createBroadcast(v.keyValid, {roles.batch, roles.keys}, types.getI1Type());
  if (v.querySegments) {
    const Type type = integerType({v.querySegments, v.keySegments});
    operands.querySegments = createBroadcast(v.querySegments, {roles.batch, roles.queries}, type);
    operands.keySegments = createBroadcast(v.keySegments, {roles.batch, roles.keys}, type);
  }
  operands.booleanMask = createBroadcast(
      v.mask, {roles.batch, roles.heads(), roles.queries, roles.keys}, types.getI1Type());

  options.emptyRows = match.masking.emptyRows;
  if (options.emptyRows == EmptyRows::Fill || options.emptyRows == EmptyRows::Penalty)
    options.hiddenScore = static_cast<float>(match.masking.hiddenScore);
}

/// Does to the output what the source did to whole rows of probabilities.
Expr Rewriter::finishRows(Expr output) {
  const Weights &weights = match.weights;
  Expr zero = b.real(0, cx.f32), row = b.cast(output, cx.f32);
  if (weights.dropsNaN)
    row = b.select(b.compare(arith::CmpFPredicate::ORD, row, row), row, zero);
  row = b.select(weights.rowGate, b.apply(Kind::Mul, row, weights.rowFactor), zero);
  return b.cast(b.apply(Kind::Add, row, b.cast(match.addend, cx.f32)), match.product->type);
}

void Rewriter::rewrite(SmallVectorImpl<std::pair<Value, Value>> &replacements) {
  const Destination last = followCopies();
  const Type element = chooseElementType(last);
  materializer.moveTo(match.root.getDefiningOp());
  ImplicitLocOpBuilder &builder = materializer.getBuilder();
  builder.setLoc(match.softmax.getLoc());

  AttentionOperands operands;
  AttentionOptions options;
  Layouts &layouts = options.layouts;
  operands.query =
      createOperand(match.scores.query, {roles.batch, roles.heads(), roles.queries, roles.depth},
                    element, layouts.query);
  Expr key = b.cast(match.scores.key, element);
  key = b.select(match.masking.keysToZero, b.real(0, element), key);
  operands.key = createOperand(key, {roles.batch, roles.keyHeads, roles.keys, roles.depth}, element,
                               layouts.key);
  operands.value =
      createOperand(match.weights.values, {roles.batch, roles.keyHeads, roles.keys, roles.width},
                    element, layouts.value);
  addScoring(operands, options);
  addVisibility(operands, options);

  const LogicalAxes logical{roles.batch, roles.heads(), roles.queries, roles.width};
  auto suits = [&](Layout layout) {
    return flatten(arrange(logical, layout)) == flatten(last.axes);
  };
  const auto *found = llvm::find_if(allLayouts(), suits);
  layouts.result = suits(layouts.query) || found == allLayouts().end() ? layouts.query : *found;

  Value output = AttentionOp::create(builder, operands, options).getOutput();
  Expr result =
      b.substitute(match.element, match.product,
                   finishRows(materializer.adopt(output, arrange(logical, layouts.result))));

  // Another attention may read the root itself. If none does, its replacement dies.
  for (const Destination &old : {last, Destination{match.root, match.rootAxes}}) {
    const Type type = getElementTypeOrSelf(old.tensor);
    Value replacement = materializer.tensor(b.cast(result, type), old.axes, type);
    replacements.emplace_back(old.tensor, materializer.castTo(replacement, old.tensor.getType()));
  }
}

void rewriteAttention(MatchContext &cx, MutableArrayRef<Attention> matches) {
  llvm::sort(matches, [&](const Attention &x, const Attention &y) {
    return cx.analysis.placeOf(x.root) < cx.analysis.placeOf(y.root);
  });

  // The analysis describes the old ops, so they keep their uses until all new ones are built.
  Materializer materializer(cx.analysis);
  SmallVector<std::pair<Value, Value>> replacements;
  for (const Attention &match : matches)
    Rewriter(cx, materializer, match).rewrite(replacements);
  for (auto [old, replacement] : replacements)
    old.replaceAllUsesWith(replacement);
}

} // namespace mlir::flash
