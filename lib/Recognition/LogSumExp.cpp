// A log-sum-exp that is taken of an attention's logits, beside its softmax, is the op's lse:
//
//   %y = softmax(%x) . %v                                ==>    %y, %lse = flash.attention ...
//   %lse = log(sum(exp(%x - max(%x)))) + max(%x)
//
// Left in the graph, it would keep the logits alive.
#include "Match.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::flash {

/// The `m` in `log(sum) + m`, if `e` is that; or null.
static Expr takeShift(Expr e, Value sum) {
  e = stripCasts(e);
  for (unsigned k = 0; k < 2 && e->is(Kind::Add); ++k)
    if (Expr log = stripCasts(e->operand(k));
        log->is(Kind::Log) && stripCasts(log->input())->value == sum)
      return stripCasts(e->operand(1 - k));
  return nullptr;
}

static Expr findLog(Expr element, Value sum) {
  return findNode(element, [&](Expr e) { return takeShift(e, sum); });
}

/// The first tensor after a sum of exponentials that holds such a log; or null.
static Value findLogOf(MatchContext &cx, Value sum) {
  llvm::SmallSetVector<Value, 8> reached;
  reached.insert(sum);
  for (size_t next = 0; next < std::min<size_t>(reached.size(), kMaxOpsToSum); ++next) {
    const Value tensor = reached[next];
    const SmallVector<Expr> extents = cx.analysis.extents(tensor);
    if (extents.size() <= Frame::kMaxRank &&
        findLog(cx.analysis.element(tensor, Frame(cx.b, extents).getIndices()), sum))
      return tensor;
    for (Operation *user : tensor.getUsers())
      if (user->getBlock() == sum.getParentBlock() && isElementwiseOrView(user))
        reached.insert_range(user->getResults());
  }
  return nullptr;
}

SmallVector<LogSumExp> findLogSumExps(MatchContext &cx, ArrayRef<Value> softmaxes) {
  SmallVector<LogSumExp> found;
  for (Value sum : softmaxes)
    if (Value tensor = getCombiner(sum) ? findLogOf(cx, sum) : nullptr)
      found.push_back({sum, tensor});
  return found;
}

/// The op is made where the root is, so nothing may need its lse sooner.
static bool isUsedOnlyAfter(MatchContext &cx, Value tensor, Value root) {
  return llvm::all_of(tensor.getUsers(), [&](Operation *user) {
    user = cx.analysis.getBlock().findAncestorOpInBlock(*user);
    return user && cx.analysis.placeOf(user) > cx.analysis.placeOf(root);
  });
}

/// Whether `lse.log` is the log-sum-exp of `logits`, and all that `lse.element` reads.
static LogicalResult matchRows(MatchContext &cx, Expr logits, ArrayRef<Expr> keys, LogSumExp &lse) {
  ExprBuilder &b = cx.b;
  const auto termOf = [&](Expr reduction) -> Expr {
    Expr term = reduction && cx.analysis.reducedExtents(reduction) == extentsOf(keys)
                    ? cx.analysis.reducedTerm(reduction, keys)
                    : nullptr;
    return term ? stripCasts(term) : nullptr;
  };
  bool readsMore = false;
  walk(lse.element, [&](Expr e) {
    readsMore |= e->is(Kind::Load) || e->is(Kind::Scalar);
    return e != lse.log;
  });
  Expr shift = takeShift(lse.log, lse.sum);
  if (readsMore || shift->type != logits->type)
    return failure();
  Expr sum = findNode(lse.log, [&](Expr e) { return e->value == lse.sum; });
  Expr maximum = findNode(shift, [](Expr e) { return isReduction(e, Combiner::Max); });
  if (termOf(maximum) != logits || !cx.analysis.initialValue(sum)->isReal(0) ||
      termOf(sum) != b.apply(Kind::Exp, b.apply(Kind::Add, logits, b.apply(Kind::Neg, shift))))
    return failure();

  // A guard may put something finite in place of an infinite maximum.
  const auto shiftFor = [&](double x) {
    return b.substitute(shift, maximum, b.real(x, maximum->type));
  };
  Expr ofEmptyRow = shiftFor(cx.analysis.initialValue(maximum)->real);
  lse.spoilsEmptyRows = ofEmptyRow->isReal(-kInfinity);
  return success(ofEmptyRow->is(Kind::Real) && shiftFor(3)->isReal(3) && shiftFor(-3)->isReal(-3));
}

std::optional<LogSumExp> matchLogSumExp(MatchContext &cx, const Attention &match) {
  ExprBuilder &b = cx.b;
  const Weights &weights = match.weights;
  if (weights.sink || weights.logitScale != 1 || !weights.gate->isTrue() ||
      !weights.zeroedBy->isTrue() || match.scores.floor || match.scores.logitOfNaN)
    return std::nullopt;
  const Axis rows = llvm::filter_to_vector<2>(flatten(match.rootAxes), [&](Expr var) {
    return !llvm::is_contained(match.roles.width, var);
  });
  for (LogSumExp lse : cx.logSumExps) {
    const SmallVector<Expr> extents = cx.analysis.extents(lse.tensor);
    if (lse.sum == match.softmax || b.product(extents) != sizeOf(b, rows) ||
        !isUsedOnlyAfter(cx, lse.tensor, match.root))
      continue;
    lse.element = cx.analysis.element(lse.tensor, b.delinearize(indexOf(b, rows), extents));
    lse.log = findLog(lse.element, lse.sum);
    if (lse.log && succeeded(matchRows(cx, stripCasts(weights.logits), match.roles.keys, lse))) {
      lse.rows = rows;
      return lse;
    }
  }
  return std::nullopt;
}

} // namespace mlir::flash
