// Splits the term added to the scores into the keys that it hides and the bias on the others.
//
// The two are the same to a row that sees some key. They differ on a row that sees none, where the
// source gives whatever its finite numbers happen to. So a condition becomes a mask only if its
// number is minus infinity, or no such row exists, or `empty_rows` can say what the source gives.
// Other conditions stay in the bias, which is always exact.
#include "Match.h"

#include <cmath>

namespace mlir::flash {
namespace {

/// A term as a constant plus the rest.
struct Addends {
  explicit Addends(Expr e) : Addends(termsOf(e)) {}
  explicit Addends(ArrayRef<Expr> terms) {
    for (Expr term : terms) {
      if (term->is(Kind::Real))
        constant = static_cast<float>(constant + term->real);
      else
        others.push_back(term);
    }
    llvm::sort(others, [](Expr x, Expr y) { return x->id < y->id; });
  }

  double constant = 0;
  SmallVector<Expr> others;
};

bool implies(Expr condition, Expr consequence) {
  const SmallVector<Expr> known = conjunctsOf(condition);
  return llvm::all_of(conjunctsOf(consequence),
                      [&](Expr e) { return llvm::is_contained(known, e); });
}

class MaskingMatcher {
public:
  MaskingMatcher(MatchContext &cx, const Roles &roles, const Weights &weights, const Scores &scores)
      : cx(cx), b(cx.b), roles(roles), weights(weights), precision(scores.precision),
        swallowedBeforeWidening(scores.swallowedBeforeWidening), added(expose(scores.added)),
        kept(expose(scores.kept)), zeroedBy(expose(weights.zeroedBy)) {
    added = mapLeaves(b, added, [&](Expr leaf) {
      return leaf->isConstant() ? magnify(cx, leaf, precision) : leaf;
    });
  }

  FailureOr<Masking> match();

private:
  Expr expose(Expr e) { return exposeMasks(cx, roles, e, weights.dropsNaN); }
  void findHidingConditions(Expr term, SmallVectorImpl<Expr> &conditions);
  SmallVector<Expr> assume(Expr term, Expr condition, bool truth);
  Expr total(ArrayRef<Expr> terms);
  double hiddenScore(Expr condition) { return Addends(assume(added, condition, false)).constant; }

  bool hides(double term) const { return term <= roundTo(kHidingTerm, precision); }

  FailureOr<Masking> tryMasks(ArrayRef<Expr> conditions);
  LogicalResult explainEmptyRows(Expr condition, Masking &masking);

  MatchContext &cx;
  ExprBuilder &b;
  const Roles &roles;
  const Weights &weights;
  Type precision;
  bool swallowedBeforeWidening;
  Expr added, kept, zeroedBy;
};

} // namespace

void MaskingMatcher::findHidingConditions(Expr term, SmallVectorImpl<Expr> &conditions) {
  for (Expr part : termsOf(term)) {
    if (!part->is(Kind::Select) || part->branches > kMaxBranches)
      continue;
    const bool hidesFirst = hides(Addends(part->operand(1)).constant);
    if (hidesFirst == hides(Addends(part->operand(2)).constant))
      continue;
    Expr condition = hidesFirst ? b.negate(part->operand(0)) : part->operand(0);
    if (!llvm::is_contained(conditions, condition))
      conditions.push_back(condition);
    findHidingConditions(part->operand(hidesFirst ? 2 : 1), conditions);
  }
}

/// The addends of a term where a condition is known to hold, or not to.
SmallVector<Expr> MaskingMatcher::assume(Expr term, Expr condition, bool truth) {
  auto decides = [&](Expr test) {
    return truth ? implies(condition, test) : implies(test, condition);
  };
  SmallVector<Expr> terms;
  for (Expr part : termsOf(term)) {
    auto arm = [&](bool first) { return assume(part->operand(first ? 1 : 2), condition, truth); };
    if (!part->is(Kind::Select) || part->branches > kMaxBranches)
      terms.push_back(part);
    else if (decides(part->operand(0)))
      terms.append(arm(truth));
    else if (decides(b.negate(part->operand(0))))
      terms.append(arm(!truth));
    else
      terms.push_back(b.select(part->operand(0), total(arm(true)), total(arm(false))));
  }
  return terms;
}

Expr MaskingMatcher::total(ArrayRef<Expr> terms) {
  Expr sum = b.real(0, cx.f32);
  for (Expr term : terms)
    sum = b.apply(Kind::Add, sum, term);
  return sum;
}

LogicalResult MaskingMatcher::explainEmptyRows(Expr condition, Masking &masking) {
  Addends hidden(assume(added, condition, false)), visible(masking.bias);
  const double score = hidden.constant;
  const bool swallows = score <= kSwallowingTerm;
  auto vanishes = [&](Expr term) {
    return swallows && cx.bounds.of(magnify(cx, term, precision)).magnitude() <= -score * 0x1p-26;
  };
  llvm::erase_if(hidden.others, vanishes);
  llvm::erase_if(visible.others, vanishes);

  const bool replacesScore = implies(kept, condition);
  if (hidden.others.empty() && (replacesScore || swallows)) {
    // Hidden keys all score the same. Does a visible one always score far more?
    const double least = cx.bounds.of(magnify(cx, masking.bias, precision)).lo;
    const bool standsOut = !hides(least) || (swallows && least > score / 2);
    masking.emptyRows = standsOut && !weights.sink ? EmptyRows::Mean : EmptyRows::Fill;
    masking.hiddenScore = score;
    return success();
  }
  const bool keepsScore =
      llvm::none_of(conjunctsOf(condition), [&](Expr e) { return implies(kept, e); });
  masking.emptyRows = EmptyRows::Penalty;
  masking.hiddenScore = score - visible.constant;
  return success(hidden.others == visible.others && (keepsScore || swallows) &&
                 hides(masking.hiddenScore));
}

/// Makes masks of these conditions, and a bias of all else.
FailureOr<Masking> MaskingMatcher::tryMasks(ArrayRef<Expr> conditions) {
  Expr visible = b.all(conditions);
  Masking masking{classifyVisibility(cx, roles, visible)};
  masking.bias = total(assume(added, visible, true));

  // The bias stands in for a select only if it swallows the score that the select dropped.
  for (Expr condition : conjunctsOf(kept))
    if (!implies(visible, condition) &&
        llvm::none_of(assume(masking.bias, condition, false),
                      [&](Expr term) { return cx.bounds.of(term).hi <= kSwallowingTerm; }))
      return cx.miss(
          "some scores are replaced by a value that does not hide them for certain, or by "
          "a finite value to which more is added; use minus infinity");
  auto staysHidden = [&](Expr condition) {
    return llvm::any_of(assume(added, condition, false),
                        [&](Expr term) { return hides(cx.bounds.of(term).hi); });
  };
  if (!llvm::all_of(conditions, staysHidden))
    return cx.miss("a later select brings back keys that a mask hid");

  const bool biasHides = hides(cx.bounds.of(masking.bias).lo);
  const bool underflows = weights.isUnshifted && cx.bounds.of(masking.bias).hi < -kHidingTerm / 2;
  const bool excludes =
      underflows || llvm::all_of(conditions, [&](Expr e) { return hiddenScore(e) == -kInfinity; });
  const bool sinkTakesAll = weights.sink && !hides(cx.bounds.of(weights.sink).lo);
  const bool noRowIsEmpty = masking.visibility.everyRowSeesAKey && !biasHides;
  const bool zeroedAfter = !biasHides && implies(zeroedBy, visible);
  if (!excludes && !sinkTakesAll && !noRowIsEmpty && !zeroedAfter &&
      (conditions.size() != 1 || failed(explainEmptyRows(conditions[0], masking))))
    return cx.miss("it has several finite masks, and what they give a row with no key cannot be "
                   "expressed; combine them first, or use minus infinity");

  if (!implies(visible, zeroedBy) || (masking.emptyRows != EmptyRows::Zero && !zeroedBy->isTrue()))
    return cx.miss(
        "some of its results are set to zero without normalising again; mask the scores instead");

  const bool hiddenKeysCount =
      masking.emptyRows == EmptyRows::Fill || masking.emptyRows == EmptyRows::Penalty;
  simplifyBias(cx, roles, masking,
               /*mayShiftRows=*/!weights.sink &&
                   (!hiddenKeysCount || masking.hiddenScore <= kSwallowingTerm));
  if (weights.losesLargeSums && (masking.emptyRows != EmptyRows::Zero ||
                                 (masking.bias && hides(cx.bounds.of(masking.bias).lo))))
    return cx.miss(
        "it goes through a log-sum-exp, which loses the sum on a row that a finite mask or "
        "a bias hides whole; mask with minus infinity, or divide by the sum");
  if (masking.bias)
    masking.bias = mapLeaves(b, masking.bias, [&](Expr leaf) {
      return leaf->isConstant() ? leaf : magnify(cx, leaf, precision);
    });

  SmallVector<Expr> stillScored;
  for (Expr condition : conjunctsOf(kept))
    if ((!implies(visible, condition) || masking.emptyRows == EmptyRows::Penalty) &&
        !condition->dependsOn(varsOf(flatten({roles.group, roles.queries}))))
      stillScored.push_back(condition);
  masking.keysToZero = b.negate(b.all(stillScored));
  return masking;
}

FailureOr<Masking> MaskingMatcher::match() {
  SmallVector<Expr> conditions;
  findHidingConditions(added, conditions);

  // All of them if possible; or the infinite ones; or one finite one; or none.
  SmallVector<SmallVector<Expr>> choices{conditions};
  choices.push_back(
      llvm::filter_to_vector(conditions, [&](Expr e) { return hiddenScore(e) == -kInfinity; }));
  for (Expr condition : conditions)
    choices.insert(roles.isPairwise(condition) ? choices.begin() + 1 : choices.end(), {condition});
  choices.emplace_back();

  if (swallowedBeforeWidening && !classifyVisibility(cx, roles, b.all(conditions)).everyRowSeesAKey)
    return cx.miss(
        "a finite mask is added in 16 bits and a bias after it in f32, so a row with no key "
        "would weigh the bias alone; add both in one type, or use minus infinity");

  std::optional<Masking> dense;
  std::string firstReason;
  for (const SmallVector<Expr> &choice : choices) {
    FailureOr<Masking> masking = tryMasks(choice);
    if (failed(masking) && firstReason.empty())
      firstReason = cx.reason;
    if (succeeded(masking) && (!masking->bias || !roles.isPairwise(masking->bias)))
      return masking;
    if (succeeded(masking) && !dense)
      dense = *masking;
  }
  if (!dense)
    return cx.miss(firstReason);
  return *dense;
}

FailureOr<Masking> matchMasking(MatchContext &cx, const Roles &roles, const Weights &weights,
                                const Scores &scores) {
  return MaskingMatcher(cx, roles, weights, scores).match();
}

} // namespace mlir::flash
