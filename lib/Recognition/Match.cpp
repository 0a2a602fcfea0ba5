#include "Match.h"

namespace mlir::flash {

/// The term of the weighted sum, with a later division moved inside it.
static FailureOr<Expr> openWeightedSum(MatchContext &cx, const Frame &frame, Attention &match,
                                       Axis &keys) {
  ExprBuilder &b = cx.b;
  match.element = match.product = cx.analysis.element(match.root, frame.getIndices());
  Expr sum = match.product, divisor = nullptr;
  if (!getCombiner(match.root)) {
    match.product = findLateDivision(match.element, match.softmax);
    if (!match.product)
      return cx.miss("the division by its sum is not understood");
    Expr first = stripCasts(match.product->lhs());
    const unsigned k = !isReduction(first, Combiner::Sum) || first->value == match.softmax;
    sum = stripCasts(match.product->operand(k));
    divisor = match.product->operand(1 - k);
  }

  const SmallVector<Expr> extents = cx.analysis.reducedExtents(sum);
  if (extents.empty())
    return cx.dismiss("it has a single key, so there is nothing to gain");
  match.addend = cx.analysis.initialValue(sum);
  Expr term = nullptr;
  if (extents.size() <= Frame::kMaxLoops && (!divisor || match.addend->isReal(0))) {
    keys = Frame::declare(b, extents, Frame::kKeySlots);
    term = cx.analysis.reducedTerm(sum, keys);
  }
  if (!term)
    return cx.miss("the sum that its result goes into is not a plain product with values");
  if (!divisor)
    return term;

  term = b.apply(match.product->kind, b.cast(term, divisor->type), divisor);
  auto readsSum = [&](Expr e) { return e->value == match.softmax; };
  for (bool truth : {true, false})
    if (Expr guard = findNode(match.element, [&](Expr e) {
          return e->is(Kind::Select) && stripCasts(e->arm(truth)) == match.product &&
                 e->arm(!truth)->isReal(0) && findNode(e->condition(), readsSum);
        })) {
      term = b.substitute(guard, match.product, term);
      match.product = guard;
    }
  bool readsElsewhere = false;
  walk(match.element, [&](Expr e) {
    readsElsewhere |= readsSum(e);
    return e != match.product;
  });
  if (readsElsewhere)
    return cx.miss("its sum is used for more than dividing the product with the values");
  return term;
}

/// The same for a root that adds up several products, each over some of the keys.
static FailureOr<Expr> openSumOfProducts(MatchContext &cx, const Frame &frame, Attention &match,
                                         Axis &keys) {
  match.element = cx.analysis.element(match.root, frame.getIndices());
  auto followsSoftmax = [&](Expr e) {
    return findNode(e, [&](Expr part) {
      return part->is(Kind::Load) &&
             cx.analysis.placeOf(part->value) >= cx.analysis.placeOf(match.softmax);
    });
  };
  match.product = findNode(match.element, [&](Expr e) {
    return e->is(Kind::Add) && llvm::all_of(e->operands, followsSoftmax);
  });
  if (!match.product) // One product may be what the other starts from.
    match.product = match.element;
  const FailureOr<JoinedSum> joined = joinProducts(cx, match.product, match.softmax);
  if (failed(joined))
    return failure();
  keys = joined->keys;
  match.addend = joined->addend;
  match.valuePieces = joined->values;
  return joined->term;
}

using Opener = FailureOr<Expr> (*)(MatchContext &, const Frame &, Attention &, Axis &);

static FailureOr<Attention> matchProduct(MatchContext &cx, Value softmax, Value root, Opener open) {
  const SmallVector<Expr> extents = cx.analysis.extents(root);
  if (extents.size() > Frame::kMaxRank)
    return cx.miss("its product has more than " + Twine(Frame::kMaxRank) + " axes");

  Attention match{softmax, root};
  Frame frame(cx.b, extents);
  Axis keys;
  for (bool settled = false; !settled;) {
    const FailureOr<Expr> term = open(cx, frame, match, keys);
    if (failed(term))
      return failure();
    const FailureOr<Weights> weights = matchWeights(cx, *term, softmax, keys);
    if (failed(weights))
      return failure();
    const FailureOr<Scores> scores = matchScores(cx, *weights, keys);
    if (failed(scores))
      return failure();
    match.weights = *weights;
    match.scores = *scores;
    // A mask may tell sequences from heads, but the blocks of a mask do not split the queries.
    settled = !frame.refine({scores->query, scores->key, weights->values}) &&
              !frame.refine({scores->added, weights->sink ? weights->sink : scores->added},
                            scores->key->vars);
  }
  match.rootAxes.assign(frame.getAxes().begin(), frame.getAxes().end());

  for (Expr operand : {match.scores.query, match.scores.key, match.weights.values, match.product})
    if (!isa<Float32Type, Float16Type, BFloat16Type>(operand->type))
      return cx.miss("its elements are not f32, f16 or bf16");

  const FailureOr<Roles> roles = assignRoles(cx, frame, keys, match.weights, match.scores);
  if (failed(roles))
    return failure();
  match.roles = *roles;
  const Axis all = flatten(
      {roles->batch, roles->heads(), roles->queries, roles->keys, roles->depth, roles->width});
  if (llvm::any_of(all, [](Expr var) { return var->extent()->isInteger(0); }))
    return cx.dismiss("it is empty, so there is nothing to gain");

  match.weights.lse = matchLogSumExp(cx, match);
  const FailureOr<Masking> masking = matchMasking(cx, match.roles, match.weights, match.scores);
  if (failed(masking))
    return failure();
  match.masking = *masking;
  if (match.scores.argument && (roles->keys.empty() || !masking->bias))
    return cx.miss("it has a single key, or its scores drop out");
  if (match.scores.argument)
    if (const std::string why = whyNoFunction(cx.b, *roles, masking->bias); !why.empty())
      return cx.miss(why);

  if (match.weights.shiftsByGatedKeys) {
    Weights all = match.weights;
    all.gate = all.zeroedBy = cx.b.boolean(true);
    all.spoilsInfiniteRows = false;
    const FailureOr<Scores> scores = matchScores(cx, all, keys);
    if (succeeded(scores))
      match.ungated = matchMasking(cx, match.roles, all, *scores);
    if (!match.ungated)
      return failure();
  }
  return match;
}

static FailureOr<SmallVector<Attention, 1>> matchEachProduct(MatchContext &cx, Value softmax) {
  const FailureOr<SmallVector<Value>> products = findProducts(cx, softmax);
  if (failed(products))
    return failure();
  SmallVector<Attention, 1> matches;
  std::string firstReason;
  bool mayBeAttention = true;
  size_t acrossRows = 0;
  for (Value product : *products) {
    FailureOr<Attention> match = matchProduct(cx, softmax, product, openWeightedSum);
    if (succeeded(match))
      matches.push_back(std::move(*match));
    else if (firstReason.empty())
      std::tie(firstReason, mayBeAttention) = std::tie(cx.reason, cx.mayBeAttention);
    acrossRows += failed(match) && cx.missedAxis;
  }
  if (firstReason.empty())
    return matches;

  // The gradients of keys and values sum over the queries, beside sums that run along the keys.
  if (acrossRows == 0 || acrossRows == products->size())
    return mayBeAttention ? cx.miss(firstReason) : cx.dismiss(firstReason);
  (void)cx.miss(
      "its probabilities are also summed over the queries, as they are in a gradient; fuse "
      "the graph before it is differentiated");
  cx.missedAxis = true;
  return failure();
}

static FailureOr<SmallVector<Attention, 1>> matchProducts(MatchContext &cx, Value softmax) {
  FailureOr<SmallVector<Attention, 1>> matches = matchEachProduct(cx, softmax);
  Value root = failed(matches) && !cx.missedAxis ? findSumOfProducts(softmax) : nullptr;
  if (!root)
    return matches;
  FailureOr<Attention> match = matchProduct(cx, softmax, root, openSumOfProducts);
  if (failed(match))
    return failure();
  return SmallVector<Attention, 1>{std::move(*match)};
}

/// Clauses are the first choice, and a score function the second.
FailureOr<SmallVector<Attention, 1>> matchAttention(MatchContext &cx, Value softmax) {
  FailureOr<SmallVector<Attention, 1>> matches = matchProducts(cx, softmax);
  if (succeeded(matches) || !cx.usesFunctions || !cx.mayBeAttention)
    return matches;
  const std::string reason = cx.reason;
  cx.seeksFunction = true;
  matches = matchProducts(cx, softmax);
  cx.seeksFunction = false;
  if (succeeded(matches) || cx.reason == reason)
    return matches;
  return cx.miss(reason + "; it cannot be a score function either: " + cx.reason);
}

} // namespace mlir::flash
