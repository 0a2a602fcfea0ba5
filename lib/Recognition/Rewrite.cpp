// Builds flash.attention from a match. Transposes on either side become its layouts:
//
//   %q = transpose %x      %p = softmax(%q . %k)           %y = flash.attention %x, %k, %v
//   %o = %p . %v           %y = transpose %o        ==>         with query and result bshd
#include "Dequantization.h"
#include "Functions.h"
#include "flash/Analysis/Materializer.h"

#include "flash/Dialect/Functions.h"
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
  Rewriter(MatchContext &cx, Materializer &materializer, Attention &match)
      : cx(cx), b(cx.b), materializer(materializer), match(match), roles(match.roles) {}

  /// Appends each old value with the new one that replaces it.
  void rewrite(SmallVectorImpl<std::pair<Value, Value>> &replacements);

private:
  std::optional<SmallVector<Axis>> axesAfter(Operation *op, const Destination &before);
  Destination followCopies();
  Expr join(Expr e, const Pieces &pieces, const Axis &width);
  void dropNaNScores();
  void zeroUnselectedKeys();
  Type chooseElementType(const Destination &last);
  std::optional<Layout> findView(Expr e, const LogicalAxes &logical, Type element);
  Value createOperand(Expr e, const LogicalAxes &logical, Type element, Layout &layout);
  void addKeysAndValues(Type element, AttentionOperands &operands, Layouts &layouts);
  Value createBroadcast(Expr e, ArrayRef<Axis> axes, Type element);
  Value createOffsets(Expr offset);
  void addScoring(const Masking &masking, AttentionOperands &operands, AttentionOptions &options);
  void addVisibility(const Masking &masking, AttentionOperands &operands,
                     AttentionOptions &options);
  AttentionOp createOp(const Masking &masking, AttentionOperands operands,
                       AttentionOptions options);
  Expr lseOf(AttentionOp op);
  Expr attend(const AttentionOperands &operands, const AttentionOptions &options);
  Expr finishRows(Expr output, Expr lse, Expr ungatedLse);
  Value createLogSumExp(const LogSumExp &old);

  MatchContext &cx;
  ExprBuilder &b;
  Materializer &materializer;
  Attention &match;
  const Roles &roles;
  Expr ownLse = nullptr; ///< That of the op whose logits are the source's.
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
  for (Expr e = cx.analysis.element(op->getResult(0), indices);; e = e->input()) {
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

/// Concatenates the pieces, if there are any, and has `e` read the whole.
Expr Rewriter::join(Expr e, const Pieces &pieces, const Axis &width) {
  if (!pieces.standIn)
    return e;
  const SmallVector<Value> inputs =
      llvm::map_to_vector(pieces.list, [&](const Pieces::Piece &piece) {
        return materializer.tensor(piece.element, {roles.batch, roles.keyHeads, piece.keys, width},
                                   pieces.standIn->type);
      });
  Value whole = tensor::ConcatOp::create(materializer.getBuilder(), /*dim=*/2, inputs);
  return b.substitute(e, pieces.standIn,
                      materializer.adopt(whole, {roles.batch, roles.keyHeads, roles.keys, width}));
}

/// A floor that drops NaN puts on the floor, with the hidden keys, every score of a key or a query
/// that holds one.
void Rewriter::dropNaNScores() {
  Scores &scores = match.scores;
  Masking &masking = match.masking;
  auto holdsNaN = [&](Expr e) {
    return materializer.exists(b.compare(arith::CmpFPredicate::UNO, e, e), varsOf(roles.depth));
  };
  Expr &mask = masking.visibility.mask;
  mask = b.all({mask ? mask : b.boolean(true), b.negate(holdsNaN(scores.key))});
  Expr isNaN = holdsNaN(scores.query);
  scores.query = b.select(isNaN, b.real(0, scores.query->type), scores.query);
  masking.bias = b.select(isNaN, b.real(*scores.logitOfNaN, cx.f32),
                          masking.bias ? masking.bias : b.real(0, cx.f32));
}

/// Makes the products that a select drops zero. A query's own NaN goes too, if all of its are
/// dropped.
void Rewriter::zeroUnselectedKeys() {
  Scores &scores = match.scores;
  auto only = [&](Expr condition, Expr e) { return b.select(condition, e, b.real(0, e->type)); };
  scores.key = only(match.masking.selectedKeys, scores.key);
  scores.query = only(materializer.exists(scores.kept, varsOf(roles.keys)), scores.query);
}

/// 16 bits, if the operands have no more and the source rounds to them on the way out as well.
Type Rewriter::chooseElementType(const Destination &last) {
  auto storedAs = [](Expr e) { return stripWidening(e)->type; };
  const Type type = storedAs(match.scores.query);
  const bool fits = isa<Float16Type, BFloat16Type>(type) && storedAs(match.scores.key) == type &&
                    storedAs(match.weights.values) == type;
  const bool rounds = match.weights.precision == type || match.product->type == type ||
                      getElementTypeOrSelf(last.tensor) == type;
  return fits && rounds ? type : cx.f32;
}

/// The layout in which the operand skips the most copies, if it is a view in any.
std::optional<Layout> Rewriter::findView(Expr e, const LogicalAxes &logical, Type element) {
  std::optional<unsigned> best;
  std::optional<Layout> layout;
  for (Layout candidate : allLayouts()) {
    const std::optional<unsigned> rank =
        materializer.rankView(e, arrange(logical, candidate), element);
    if (rank && (!best || *rank < *best))
      std::tie(best, layout) = std::pair(rank, candidate);
    if (best == 0U)
      break;
  }
  return layout;
}

Value Rewriter::createOperand(Expr e, const LogicalAxes &logical, Type element, Layout &layout) {
  e = b.cast(e, element);
  layout = findView(e, logical, element).value_or(Layout::bhsd());
  return materializer.tensor(e, arrange(logical, layout), element);
}

/// Takes them in 8 bits if both are stored so, unless the op will be differentiated, or shares its
/// keys with one that has no values.
void Rewriter::addKeysAndValues(Type element, AttentionOperands &operands, Layouts &layouts) {
  const LogicalAxes ofKeys{roles.batch, roles.keyHeads, roles.keys, roles.depth};
  const LogicalAxes ofValues{roles.batch, roles.keyHeads, roles.keys, roles.width};
  const auto keys = matchDequantization(cx, match.scores.key, roles.depth);
  const auto values = matchDequantization(cx, match.weights.values, roles.width);
  if (keys && values && keys->stored == values->stored && !cx.keepsGradients &&
      !match.masking.weighed && !match.ungated) {
    const std::optional<Layout> keyLayout = findView(keys->code, ofKeys, keys->stored);
    const std::optional<Layout> valueLayout = findView(values->code, ofValues, keys->stored);
    if (keyLayout && valueLayout) {
      layouts.key = *keyLayout;
      layouts.value = *valueLayout;
      operands.key = materializer.tensor(keys->code, arrange(ofKeys, layouts.key), keys->stored);
      operands.value =
          materializer.tensor(values->code, arrange(ofValues, layouts.value), keys->stored);
      operands.keyScale = createBroadcast(keys->scale, ArrayRef(ofKeys).drop_back(), cx.f32);
      operands.valueScale = createBroadcast(values->scale, ArrayRef(ofKeys).drop_back(), cx.f32);
      return;
    }
  }
  operands.key = createOperand(match.scores.key, ofKeys, element, layouts.key);
  operands.value = createOperand(match.weights.values, ofValues, element, layouts.value);
}

/// The tensor at its smallest: an axis that `e` does not vary along has size 1.
Value Rewriter::createBroadcast(Expr e, ArrayRef<Axis> axes, Type element) {
  if (!e)
    return nullptr;
  auto needed = [&](const Axis &axis) { return e->dependsOn(varsOf(axis)) ? axis : Axis(); };
  return materializer.tensor(isa<FloatType>(element) ? b.cast(e, element) : e,
                             llvm::map_to_vector(axes, needed), element);
}

void Rewriter::addScoring(const Masking &masking, AttentionOperands &operands,
                          AttentionOptions &options) {
  const Scores &scores = match.scores;
  if (scores.runtimeScale)
    operands.runtimeScale = createBroadcast(
        b.apply(Kind::Mul, scores.runtimeScale, b.real(scores.scale, cx.f32)), {}, cx.f32);
  else
    options.scale = scores.scale;
  options.cap = scores.cap;

  operands.slopes = createBroadcast(masking.slopes, {roles.batch, roles.heads()}, cx.f32);
  operands.sinks = createBroadcast(match.weights.sink, {roles.heads()}, cx.f32);
  if (Expr bias = masking.bias) {
    const Type stored = stripWidening(bias)->type;
    operands.bias = createBroadcast(bias, {roles.batch, roles.heads(), roles.queries, roles.keys},
                                    isa<Float16Type, BFloat16Type>(stored) ? stored : cx.f32);
  }
  options.scoreType = masking.scoreType;
}

/// i32 if that holds them all, and otherwise i64.
static Type integerTypeFor(ArrayRef<Expr> exprs) {
  auto fits = [](Expr e) { return e->bounds.lo >= INT32_MIN && e->bounds.hi <= INT32_MAX; };
  return IntegerType::get(exprs[0]->type.getContext(), llvm::all_of(exprs, fits) ? 32 : 64);
}

/// An offset that is derived from a run-time threshold, as `-w` is from `i - j >= w`, may not fit
/// in 64 bits. But one far beyond every key hides the same keys as any other such.
Value Rewriter::createOffsets(Expr offset) {
  if (offset->is(Kind::Sum) && offset->readsData && std::isinf(offset->bounds.magnitude())) {
    Expr far = b.integer(int64_t(1) << 62), minusFar = b.mul(far, -1);
    offset = b.select(b.nonNegative(b.sub(offset, far)), far,
                      b.select(b.nonNegative(b.sub(minusFar, offset)), minusFar, offset));
  }
  return createBroadcast(offset, {roles.batch}, integerTypeFor(offset));
}

void Rewriter::addVisibility(const Masking &masking, AttentionOperands &operands,
                             AttentionOptions &options) {
  const Visibility &v = masking.visibility;
  Builder types(b.getContext());
  options.mask = v.right == 0 ? Mask::Causal : Mask::None;
  options.windowLeft = v.left;
  options.windowRight = v.right == 0 ? std::nullopt : v.right;
  if (v.offset && !v.offset->isInteger(0)) {
    if (v.offset == bottomRightOffset(b, roles))
      options.alignment = Alignment::BottomRight;
    else
      operands.offsets = createOffsets(v.offset);
  }

  operands.queryValid =
      createBroadcast(v.queryValid, {roles.batch, roles.queries}, types.getI1Type());
  operands.keyValid = createBroadcast(v.keyValid, {roles.batch, roles.keys}, types.getI1Type());
  if (v.querySegments) {
    const Type type = integerTypeFor({v.querySegments, v.keySegments});
    operands.querySegments = createBroadcast(v.querySegments, {roles.batch, roles.queries}, type);
    operands.keySegments = createBroadcast(v.keySegments, {roles.batch, roles.keys}, type);
  }
  operands.booleanMask = createBroadcast(
      v.mask, {roles.batch, roles.heads(), roles.queries, roles.keys}, types.getI1Type());

  options.emptyRows = masking.emptyRows;
  if (masking.isFinite() && options.emptyRows != EmptyRows::Mean)
    options.hiddenScore = static_cast<float>(masking.hiddenScore);
}

/// Completes an op whose queries, keys, values and layouts are given.
AttentionOp Rewriter::createOp(const Masking &masking, AttentionOperands operands,
                               AttentionOptions options) {
  Masking clauses = masking;
  FunctionWriter writer(cx, materializer, roles);
  if (succeeded(writer.writeMask(masking.visibility.mask)))
    clauses.visibility.mask = nullptr;
  // Where hidden keys lose to every other, a mean and a fill differ only in an lse that is not
  // read.
  const bool mayFill =
      masking.emptyRows == EmptyRows::Mean && !masking.scoreType && !options.returnsLse;
  if (match.scores.argument)
    writer.writeScore(masking.bias, match.scores.argument);
  else if (masking.hidden)
    writer.writeScore(masking.bias, *masking.hidden);
  else if ((mayFill || allowsScoreFunction(masking.emptyRows, masking.hiddenScore)) &&
           succeeded(writer.writeBias(masking.bias)) && mayFill)
    clauses.emptyRows = EmptyRows::Fill;
  if (writer.functions.score)
    clauses.bias = nullptr;
  operands.captures = writer.captures;
  options.functions = writer.functions;

  addScoring(clauses, operands, options);
  addVisibility(clauses, operands, options);
  return AttentionOp::create(materializer.getBuilder(), operands, options);
}

Expr Rewriter::lseOf(AttentionOp op) {
  Value lse = op.getLse();
  return lse ? materializer.adopt(lse, {roles.batch, roles.heads(), roles.queries}) : nullptr;
}

/// Does to the output what the source did to whole rows of probabilities.
Expr Rewriter::finishRows(Expr output, Expr lse, Expr ungatedLse) {
  using enum arith::CmpFPredicate;
  const Weights &weights = match.weights;
  auto real = [&](double x) { return b.real(x, cx.f32); };
  auto forSomeKey = [&](Expr e) { return materializer.exists(e, varsOf(roles.keys)); };

  SmallVector<Expr> spoiled{forSomeKey(match.scores.turned)}, passes;
  if (Expr needed = match.masking.neededKeys)
    spoiled.push_back(b.negate(forSomeKey(needed)));
  if (weights.leastShift)
    spoiled.push_back(b.compare(OLT, lse, real(*weights.leastShift - flashrt::underflowMargin)));
  // An lse stands in for the maximum. Where the two would differ, the source's sum is denormal.
  if (ungatedLse)
    spoiled.push_back(b.compare(ULT, b.apply(Kind::Add, lse, b.apply(Kind::Neg, ungatedLse)),
                                real(-flashrt::underflowMargin)));
  if (weights.zeroesNaNRows)
    passes.push_back(b.compare(ORD, lse, lse));
  if (match.masking.zeroesWeightlessRows)
    passes.push_back(b.compare(UNE, lse, real(-kInfinity)));

  // Selects that drop every probability of a row leave zero, even of NaN.
  Expr gate = weights.rowGate;
  if (!classifyVisibility(cx, roles, weights.droppedBy).everyRowSeesAKey)
    gate = b.all({gate, forSomeKey(weights.droppedBy)});

  Expr row = b.select(b.any(spoiled), real(NAN), b.cast(output, cx.f32));
  row = b.apply(Kind::Mul, b.select(b.all(passes), row, real(0)), weights.rowFactor);
  row = b.apply(Kind::Add, b.select(gate, row, real(0)), b.cast(match.addend, cx.f32));
  return b.cast(row, match.product->type);
}

/// The weighted sum. That is one op, but for the odd graphs in which a second says what to do to
/// its rows.
Expr Rewriter::attend(const AttentionOperands &operands, const AttentionOptions &options) {
  using enum arith::CmpFPredicate;
  const Masking &masking = match.masking;
  auto real = [&](double x) { return b.real(x, cx.f32); };
  auto outputOf = [&](AttentionOp op) {
    const LogicalAxes logical{roles.batch, roles.heads(), roles.queries, roles.width};
    return b.cast(materializer.adopt(op.getOutput(), arrange(logical, options.layouts.result)),
                  cx.f32);
  };
  auto lseUnder = [&](const Masking &other) {
    AttentionOperands noValues = operands;
    AttentionOptions plain = options;
    const Type element = getElementTypeOrSelf(operands.value);
    noValues.value =
        createOperand(b.real(0, element), {roles.batch, roles.keyHeads, roles.keys, {}}, element,
                      plain.layouts.value);
    return lseOf(createOp(other, noValues, plain));
  };

  if (masking.weighed) {
    Masking weighed = masking;
    weighed.visibility = *masking.weighed;
    weighed.emptyRows = EmptyRows::Zero;
    AttentionOp op = createOp(weighed, operands, options);
    Expr part = lseOf(op), all = lseUnder(masking);
    Expr isNothing = b.all({b.compare(OEQ, part, real(-kInfinity)), b.compare(ORD, all, all)});
    Expr logShare = b.select(isNothing, real(0), b.apply(Kind::Add, part, b.apply(Kind::Neg, all)));
    return finishRows(b.apply(Kind::Mul, outputOf(op), b.apply(Kind::Exp, logShare)), all, nullptr);
  }

  AttentionOp op = createOp(masking, operands, options);
  Expr output = outputOf(op), lse = ownLse = lseOf(op);
  if (const std::optional<double> floor = match.scores.floor) {
    const Masking none{.visibility = {.keyValid = b.boolean(false)}, .emptyRows = EmptyRows::Mean};
    Expr isTie = b.compare(OLE, lse, real(*floor + kDecisiveLead / 2));
    output = b.select(isTie, outputOf(createOp(none, operands, options)), output);
  }
  return finishRows(output, lse, match.ungated ? lseUnder(*match.ungated) : nullptr);
}

Value Rewriter::createLogSumExp(const LogSumExp &old) {
  Expr e = ownLse;
  if (old.spoilsEmptyRows)
    e = b.select(b.compare(arith::CmpFPredicate::OEQ, e, b.real(-kInfinity, cx.f32)),
                 b.real(NAN, cx.f32), e);
  e = b.substitute(old.element, old.log, b.cast(e, old.log->type));
  const Frame frame(b, cx.analysis.extents(old.tensor));
  Expr row = indexOf(b, flatten(frame.getAxes()));
  DenseMap<Expr, Expr> indices;
  for (auto [var, index] : llvm::zip_equal(old.rows, b.delinearize(row, extentsOf(old.rows))))
    indices[var] = index;
  const Type type = getElementTypeOrSelf(old.tensor);
  return materializer.castTo(materializer.tensor(b.substitute(e, indices), frame.getAxes(), type),
                             old.tensor.getType());
}

void Rewriter::rewrite(SmallVectorImpl<std::pair<Value, Value>> &replacements) {
  const Destination last = followCopies();
  materializer.moveTo(match.root.getDefiningOp());
  materializer.getBuilder().setLoc(match.softmax.getLoc());

  Weights &weights = match.weights;
  match.scores.key = join(match.scores.key, match.scores.keyPieces, roles.depth);
  weights.values = join(weights.values, match.valuePieces, roles.width);
  const Type element = chooseElementType(last);
  if (match.masking.zeroesValues)
    weights.values = b.select(weights.zeroedBy, weights.values, b.real(0, weights.values->type));
  if (match.scores.logitOfNaN)
    dropNaNScores();
  if (match.masking.selectedKeys)
    zeroUnselectedKeys();

  AttentionOperands operands;
  AttentionOptions options;
  options.returnsLse = weights.mayUnderflow() || weights.zeroesNaNRows ||
                       match.masking.zeroesWeightlessRows || match.masking.weighed ||
                       match.scores.floor || weights.lse;
  if (Operation *draws = weights.dropout) {
    options.dropout = draws->getAttrOfType<FloatAttr>(kDropoutAttrName).getValueAsDouble();
    operands.dropoutSeed = draws->getOperand(0);
  }
  Layouts &layouts = options.layouts;
  operands.query =
      createOperand(match.scores.query, {roles.batch, roles.heads(), roles.queries, roles.depth},
                    element, layouts.query);
  addKeysAndValues(element, operands, layouts);

  const LogicalAxes logical{roles.batch, roles.heads(), roles.queries, roles.width};
  auto suits = [&](Layout layout) {
    return flatten(arrange(logical, layout)) == flatten(last.axes);
  };
  const auto *found = llvm::find_if(allLayouts(), suits);
  layouts.result = suits(layouts.query) || found == allLayouts().end() ? layouts.query : *found;

  Expr result = b.substitute(match.element, match.product, attend(operands, options));

  // Another attention may read the root itself. If none does, its replacement dies.
  for (const Destination &old : {last, Destination{match.root, match.rootAxes}}) {
    const Type type = getElementTypeOrSelf(old.tensor);
    Value replacement = materializer.tensor(b.cast(result, type), old.axes, type);
    replacements.emplace_back(old.tensor, materializer.castTo(replacement, old.tensor.getType()));
  }
  if (weights.lse)
    replacements.emplace_back(weights.lse->tensor, createLogSumExp(*weights.lse));
}

void rewriteAttention(MatchContext &cx, MutableArrayRef<Attention> matches) {
  llvm::sort(matches, [&](const Attention &x, const Attention &y) {
    return cx.analysis.placeOf(x.root) < cx.analysis.placeOf(y.root);
  });

  // The analysis describes the old ops, so they keep their uses until all new ones are built.
  Materializer materializer(cx.analysis);
  SmallVector<std::pair<Value, Value>> replacements;
  for (Attention &match : matches)
    Rewriter(cx, materializer, match).rewrite(replacements);
  if (!matches.empty())
    materializer.checkAssumptions();
  for (auto [old, replacement] : replacements)
    old.replaceAllUsesWith(replacement);
}

} // namespace mlir::flash
