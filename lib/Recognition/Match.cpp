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
    const unsigned k = !isReduction(stripCasts(match.product->operand(0)), Combiner::Sum) ||
                       stripCasts(match.product->operand(0))->value == match.softmax;
    sum = stripCasts(match.product->operand(k));
    divisor = match.product->operand(1 - k);
  }

  const SmallVector<Expr> extents = cx.analysis.reducedExtents(sum);
  if (extents.empty())
    return cx.miss("it has a single key, so there is nothing to gain");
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
  for (unsigned arm : {1, 2})
    if (Expr guard = findNode(match.element, [&](Expr e) {
          return e->is(Kind::Select) && stripCasts(e->operand(arm)) == match.product &&
                 e->operand(3 - arm)->isReal(0) && findNode(e->operand(0), readsSum);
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

static FailureOr<Attention> matchProduct(MatchContext &cx, Value softmax, Value root) {
  const SmallVector<Expr> extents = cx.analysis.extents(root);
  if (extents.size() > Frame::kMaxRank)
    return cx.miss("its product has more than " + Twine(Frame::kMaxRank) + " axes");

  Attention match{softmax, root};
  Frame frame(cx.b, extents);
  Axis keys;
  for (bool settled = false; !settled;) {
    const FailureOr<Expr> term = openWeightedSum(cx, frame, match, keys);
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
  if (llvm::any_of(all, [](Expr var) { return var->operand(0)->isInteger(0); }))
    return cx.miss("it is empty, so there is nothing to gain");

  const FailureOr<Masking> masking = matchMasking(cx, match.roles, match.weights, match.scores);
  if (failed(masking))
    return failure();
  match.masking = *masking;
  return match;
}

FailureOr<SmallVector<Attention, 1>> matchAttention(MatchContext &cx, Value softmax) {
  const FailureOr<SmallVector<Value>> products = findProducts(cx, softmax);
  if (failed(products))
    return failure();
  SmallVector<Attention, 1> matches;
  for (Value product : *products) {
    FailureOr<Attention> match = matchProduct(cx, softmax, product);
    if (failed(match))
      return failure();
    matches.push_back(std::move(*match));
  }
  return matches;
}

} // namespace mlir::flash
