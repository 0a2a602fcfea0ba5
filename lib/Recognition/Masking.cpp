// Splits the term added to the scores into the keys that it hides and the bias on the others.
//
// A mask lets the kernels skip keys, but the op must still say exactly what a hidden key scores,
// since that counts in any row whose visible keys score no better. With s for the score, B for the
// bias and c for a constant, it has these ways to:
//
//   A hidden key scores   in the source             empty_rows
//   -infinity             any mask of -infinity     nan, or zero under a guard
//   c                     mask ? s + B : c          fill(c); mean if c is below all else
//   c + B                 (mask ? s : c) + B        fill_then_bias(c)
//   s + B + c             s + B + (mask ? 0 : c)    penalty(c)
//
// Adding a c that swallows the score counts as selecting it, unless gradients matter. Where the
// masks together fit no row of this table, some stay in the bias. A select does only if it is of
// keys alone, since the bias would not drop a NaN: the rewrite then zeroes those keys.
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

/// What the keys that one condition hides score.
struct Hiding {
  EmptyRows kind;
  double score;

  bool operator==(const Hiding &) const = default;
};

class MaskingMatcher {
public:
  MaskingMatcher(MatchContext &cx, const Roles &roles, const Weights &weights, const Scores &scores)
      : cx(cx), b(cx.b), roles(roles), weights(weights), scores(scores),
        added(expose(scores.added)), selected(expose(scores.kept)),
        zeroedBy(expose(weights.zeroedBy)) {}

  FailureOr<Masking> match();

private:
  Expr expose(Expr e) { return exposeMasks(cx, roles, e, weights.zeroesNaNRows); }
  void findHidingConditions(Expr term, SmallVectorImpl<Expr> &conditions);
  SmallVector<Expr> assume(Expr term, Expr condition, bool truth);
  Expr total(ArrayRef<Expr> terms);
  double ceiling(Expr term);
  double ceilingWhereHidden(Expr condition) {
    return ceiling(total(assume(added, condition, false)));
  }

  FailureOr<Masking> tryMasks(ArrayRef<Expr> conditions);
  FailureOr<Masking> maskWithFunction(ArrayRef<Expr> conditions);
  FailureOr<Masking> maskSelectsAlone();
  std::optional<Hiding> describeHiding(Expr condition, Expr term, Expr bias);
  std::optional<Hiding> describeHiding(ArrayRef<Expr> conditions, const Masking &masking);
  bool swallowsFunction(double score, ArrayRef<Expr> terms) const;
  bool isBelowEveryScore(double score, Expr bias);
  void roundBias(Masking &masking, Expr visible);
  FailureOr<Masking> finish(Masking masking, Expr visible);
  LogicalResult checkOddRows(Masking &masking, Expr visible);

  MatchContext &cx;
  ExprBuilder &b;
  const Roles &roles;
  const Weights &weights;
  const Scores &scores;
  Expr added, selected, zeroedBy;
  Expr kept = nullptr; ///< What of `selected` is left to the masks that are being tried.
};

} // namespace

void MaskingMatcher::findHidingConditions(Expr term, SmallVectorImpl<Expr> &conditions) {
  for (Expr part : termsOf(term)) {
    if (!part->is(Kind::Select) || part->branches > kMaxBranches)
      continue;
    const bool visibleIf = hides(Addends(part->ifFalse()).constant);
    if (visibleIf == hides(Addends(part->ifTrue()).constant))
      continue;
    Expr condition = visibleIf ? part->condition() : b.negate(part->condition());
    if (scores.argument && contains(condition, scores.argument))
      continue;
    if (!llvm::is_contained(conditions, condition))
      conditions.push_back(condition);
    findHidingConditions(part->arm(visibleIf), conditions);
  }
}

/// The addends of a term where a condition is known to hold, or not to.
SmallVector<Expr> MaskingMatcher::assume(Expr term, Expr condition, bool truth) {
  auto decides = [&](Expr test) {
    return truth ? implies(condition, test) : implies(test, condition);
  };
  SmallVector<Expr> terms;
  for (Expr part : termsOf(term)) {
    auto arm = [&](bool which) { return assume(part->arm(which), condition, truth); };
    if (!part->is(Kind::Select) || part->branches > kMaxBranches)
      terms.push_back(part);
    else if (decides(part->condition()))
      terms.append(arm(truth));
    else if (decides(b.negate(part->condition())))
      terms.append(arm(!truth));
    else
      terms.push_back(b.select(part->condition(), total(arm(true)), total(arm(false))));
  }
  return terms;
}

Expr MaskingMatcher::total(ArrayRef<Expr> terms) {
  Expr sum = b.real(0, cx.f32);
  for (Expr term : terms)
    sum = b.apply(Kind::Add, sum, term);
  return sum;
}

/// Whichever way its selects go, the term has an addend that is at most this.
double MaskingMatcher::ceiling(Expr term) {
  if (term->is(Kind::Add) && term->branches <= kMaxBranches)
    return std::min(ceiling(term->lhs()), ceiling(term->rhs()));
  if (term->is(Kind::Select) && term->branches <= kMaxBranches)
    return std::max(ceiling(term->ifTrue()), ceiling(term->ifFalse()));
  return cx.bounds.of(term).hi;
}

/// Whether adding a constant to a score function gives the constant, as adding it to a score does.
/// A function that holds another mask, or reads a bias, may be as low as the constant itself.
bool MaskingMatcher::swallowsFunction(double score, ArrayRef<Expr> terms) const {
  const auto mayHide = [&](Expr e) {
    return e->is(Kind::Real) ? hides(-std::abs(e->real))
                             : e != scores.argument && e->value && isa<FloatType>(e->type);
  };
  return swallows(score) &&
         llvm::none_of(terms, [&](Expr term) { return findNode(term, mayHide); });
}

/// The row of the table for the keys that fail `condition`, if there is one.
std::optional<Hiding> MaskingMatcher::describeHiding(Expr condition, Expr term, Expr bias) {
  Addends hidden(assume(term, condition, false)), visible(bias);

  // A constant may be folded into the arms of a select: `padding ? c : -inf` is c plus the bias
  // `padding ? 0 : -inf`.
  if (hidden.others.size() == 1 && hidden.constant == 0 && bias->isChoice) {
    Expr highest = b.real(ceiling(hidden.others[0]), cx.f32);
    auto lowered = [&](Expr leaf) { return b.apply(Kind::Add, leaf, highest); };
    if (mapLeaves(b, bias, lowered) == hidden.others[0])
      hidden = Addends({bias, highest});
  }
  const double score = hidden.constant;
  if (!hides(score) || score == -kInfinity)
    return std::nullopt;
  if (scores.argument) {
    if (!hidden.others.empty() && !swallowsFunction(score, hidden.others))
      return std::nullopt;
    if (hidden.others.empty() || !cx.keepsGradients)
      return Hiding{EmptyRows::Fill, score};
    return hidden.others == visible.others ? std::optional(Hiding{EmptyRows::Penalty, score})
                                           : std::nullopt;
  }
  // What is below half of the constant's last digit does not change it.
  auto vanishes = [&](Expr other) { return cx.bounds.of(other).magnitude() <= -score * 0x1p-26; };
  llvm::erase_if(hidden.others, vanishes);
  llvm::erase_if(visible.others, vanishes);

  const bool dropsScore = implies(kept, condition) || (swallows(score) && !cx.keepsGradients);
  if (dropsScore && hidden.others.empty())
    return Hiding{EmptyRows::Fill, score};
  const double beyondBias = score - visible.constant;
  if (hidden.others != visible.others || !hides(beyondBias) || (!dropsScore && !kept->isTrue()))
    return std::nullopt;
  return Hiding{dropsScore ? EmptyRows::FillThenBias : EmptyRows::Penalty, beyondBias};
}

/// The same for several conditions. They must agree, and no key may fail two and score less for it.
/// That does not matter if they swallow the score and each row has a key that they do not.
std::optional<Hiding> MaskingMatcher::describeHiding(ArrayRef<Expr> conditions,
                                                     const Masking &masking) {
  const bool sinkIsAKey = weights.sink && !hides(cx.bounds.of(weights.sink).lo);
  const bool neverCounts =
      (conditions.size() > 1 || cx.keepsGradients) && !hides(cx.bounds.of(masking.bias).lo) &&
      (masking.visibility.everyRowSeesAKey || sinkIsAKey) &&
      llvm::all_of(conditions, [&](Expr e) { return swallows(ceilingWhereHidden(e)); });
  if (neverCounts)
    return Hiding{EmptyRows::Fill, flashrt::lowestF32};

  std::optional<Hiding> common;
  for (auto [number, condition] : llvm::enumerate(conditions)) {
    SmallVector<Expr> others(conditions);
    others.erase(others.begin() + number);
    const std::optional<Hiding> own =
        describeHiding(condition, total(assume(added, b.all(others), true)), masking.bias);
    if (!own || (common && own != common) || llvm::any_of(others, [&](Expr other) {
          return !alwaysHolds(b, roles, b.any({condition, other}));
        }))
      return std::nullopt;
    common = own;
  }
  return common;
}

/// Whether a hidden key loses to any visible one, so that `mean` can stand for `fill(score)`. It
/// gives a row with no key an lse of minus infinity, which only suits where that is not read.
bool MaskingMatcher::isBelowEveryScore(double score, Expr bias) {
  return score < flashrt::lowestF32 / 2 && cx.bounds.of(bias).lo > score / 2 &&
         !weights.feelsShifts() && !scores.logitOfNaN && !scores.argument;
}

/// Makes masks of these conditions, and a bias of all else.
FailureOr<Masking> MaskingMatcher::tryMasks(ArrayRef<Expr> conditions) {
  Expr visible = b.all(conditions);
  SmallVector<Expr> ofKeys, others;
  for (Expr part : conjunctsOf(selected))
    (implies(visible, part) || part->dependsOn(~scores.key->vars) ? others : ofKeys)
        .push_back(part);
  kept = b.all(others);
  const bool hidesThoseKeys = llvm::all_of(ofKeys, [&](Expr e) {
    return e->isTrue() ||
           hides(ceiling(total(assume(total(assume(added, visible, true)), e, false))));
  });
  if (!implies(visible, kept) || !hidesThoseKeys)
    return cx.miss("some scores are replaced by a value that does not hide them, or a later select "
                   "brings back keys that a mask hid; use minus infinity");
  Masking masking{classifyVisibility(cx, roles, visible)};
  masking.bias = total(assume(added, visible, true));
  masking.selectedKeys = b.all(ofKeys)->isTrue() ? nullptr : b.all(ofKeys);
  auto allHide = [&](function_ref<bool(double)> test) {
    return llvm::all_of(conditions, [&](Expr e) { return test(ceilingWhereHidden(e)); });
  };

  if (allHide([](double term) { return term == -kInfinity; })) {
    masking.emptyRows = weights.zeroesEmptyRows ? EmptyRows::Zero : EmptyRows::Nan;
    return finish(masking, visible);
  }

  // `softmax(s + mask) * keep`: hidden keys have weight only in a row that is then zero anyway.
  if (allHide(swallows) && zeroedBy == visible && !hides(cx.bounds.of(masking.bias).lo) &&
      !weights.mayUnderflow()) {
    masking.emptyRows = EmptyRows::Zero;
    return finish(masking, visible);
  }

  const std::optional<Hiding> hiding = describeHiding(conditions, masking);
  if (!hiding)
    return cx.miss("it has several finite masks, and what they give a row with no key cannot be "
                   "expressed; combine them first, or use minus infinity");
  const bool isMean =
      hiding->kind == EmptyRows::Fill && isBelowEveryScore(hiding->score, masking.bias);
  masking.emptyRows = isMean ? EmptyRows::Mean : hiding->kind;
  masking.hiddenScore = hiding->score;
  return finish(masking, visible);
}

/// For masks that all add or select one swallowing constant, as GPT-Neo's do. A key that fails two
/// scores minus infinity, which only a row with no visible key can tell. So they can all be
/// clauses, if a score function says what is left over.
FailureOr<Masking> MaskingMatcher::maskWithFunction(ArrayRef<Expr> conditions) {
  Expr visible = b.all(conditions);
  double score = -kInfinity;
  for (Expr condition : conditions)
    score = std::max(score, ceilingWhereHidden(condition));
  const auto agrees = [&](Expr e) {
    return llvm::is_contained({score, -kInfinity}, ceilingWhereHidden(e));
  };
  const bool isPlainSoftmax = !weights.feelsShifts() && !weights.spoilsInfiniteRows &&
                              zeroedBy->isTrue() && !scores.floor && !scores.logitOfNaN;
  if (!cx.usesFunctions || scores.argument || !isPlainSoftmax || score == -kInfinity ||
      !swallows(score) || !llvm::all_of(conditions, agrees) || !implies(visible, selected) ||
      !whyNoFunction(b, roles, added).empty() || readsMatrix(roles, added))
    return failure();

  Masking masking{classifyVisibility(cx, roles, visible)};
  masking.bias = total(assume(added, visible, true));
  masking.emptyRows = EmptyRows::Penalty;
  masking.hiddenScore = score;
  masking.hidden = {visible, selected, b.apply(Kind::Add, added, b.real(-score, cx.f32))};
  FailureOr<Masking> finished = finish(masking, visible);
  if (succeeded(finished))
    finished->zeroesWeightlessRows = weights.zeroesEmptyRows;
  return finished;
}

/// The last resort for selects of different values. They become the mask, and the bias says what
/// each hidden key scores, at the price of a query-by-key tensor.
FailureOr<Masking> MaskingMatcher::maskSelectsAlone() {
  kept = selected;
  if (kept->isTrue() || scores.argument ||
      !llvm::all_of(conjunctsOf(kept), [&](Expr e) { return hides(ceilingWhereHidden(e)); }))
    return failure();
  Masking masking{classifyVisibility(cx, roles, kept)};
  masking.emptyRows = EmptyRows::FillThenBias;
  masking.hiddenScore = flashrt::greatestHiddenScore;
  masking.bias = b.select(kept, total(assume(added, kept, true)),
                          b.apply(Kind::Add, added, b.real(-masking.hiddenScore, cx.f32)));
  return finish(masking, kept);
}

/// Declines where a row with no key, or with none that scores well, would differ from the source's.
LogicalResult MaskingMatcher::checkOddRows(Masking &masking, Expr visible) {
  const double least = masking.bias ? cx.bounds.of(masking.bias).lo : 0;
  const bool mayBeEmpty = !masking.visibility.everyRowSeesAKey;
  if (weights.losesLargeSums && ((masking.isFinite() && mayBeEmpty) || hides(least)))
    return cx.miss(
        "it goes through a log-sum-exp, which loses the sum on a row that a finite mask or "
        "a bias hides whole; mask with minus infinity, or divide by the sum");
  if (scores.roundsEarly && ((masking.isFinite() && mayBeEmpty) || least <= flashrt::roundedScore))
    return cx.miss("a finite mask is added in 16 bits and a bias after it in f32, or a factor, so "
                   "a row with no key rounds in a way that cannot be expressed; add the mask last, "
                   "or use minus infinity");

  // Only the logits' own masks count here, and beside a gate they cannot be told from it.
  const bool hasOtherMask =
      scores.added != b.select(weights.gate, b.real(0, cx.f32), b.real(-kInfinity, cx.f32));
  if (weights.spoilsInfiniteRows && hasOtherMask &&
      ((!masking.isFinite() && mayBeEmpty) || least == -kInfinity) && !scores.floor) {
    if (!weights.gate->isTrue() || masking.isFinite())
      return cx.miss("a row of minus infinities is NaN in spite of its sink or guard; take the "
                     "sink into the maximum, or guard the maximum too");
    masking.neededKeys = visible;
    if (least == -kInfinity)
      masking.neededKeys = b.all({visible, b.compare(arith::CmpFPredicate::UNE, masking.bias,
                                                     b.real(-kInfinity, cx.f32))});
  }

  const bool floorIsFill =
      masking.emptyRows == EmptyRows::Fill && masking.hiddenScore == scores.logitOfNaN;
  if (scores.logitOfNaN && (scores.runtimeScale || weights.shiftsByGatedKeys ||
                            !swallows(*scores.logitOfNaN) || !floorIsFill))
    return cx.miss("a floor drops NaN from its scores, and hidden keys do not lie on that floor; "
                   "use a maximum that keeps NaN");
  return success();
}

/// In `s + (B + c)` the bias is rounded as c is, and in `(s + c) + B` that comes to the same. The
/// op adds c last, so it is given the rounded bias wherever that shows: in a row that sees no key.
void MaskingMatcher::roundBias(Masking &masking, Expr visible) {
  auto round = [&](Expr e) { return b.cast(b.cast(e, scores.precision), cx.f32); };
  const SmallVector<Expr> terms = termsOf(masking.bias);
  if (terms.size() > 1)
    masking.bias = round(masking.bias);
  if (masking.emptyRows != EmptyRows::Penalty || swallows(masking.hiddenScore) ||
      masking.visibility.everyRowSeesAKey || terms.empty())
    return;
  Expr lowered = round(b.apply(Kind::Add, masking.bias, b.real(masking.hiddenScore, cx.f32)));
  masking.bias = b.select(visible, masking.bias,
                          b.apply(Kind::Add, lowered, b.real(-masking.hiddenScore, cx.f32)));
}

/// Settles what follows from the choice of masks.
FailureOr<Masking> MaskingMatcher::finish(Masking masking, Expr visible) {
  // The rewrite hides the NaN scores that a floor drops, so there is a mask even where none was.
  if (scores.logitOfNaN && visible->isTrue()) {
    masking.emptyRows = EmptyRows::Fill;
    masking.hiddenScore = *scores.logitOfNaN;
  }

  if (!zeroedBy->isTrue() && (masking.isFinite() || !implies(visible, zeroedBy))) {
    // The share of the weight that is left then follows from two lse, while those hold their sums.
    const bool isShareKnown = implies(zeroedBy, visible) && masking.isFinite() &&
                              !hides(cx.bounds.of(masking.bias).lo) && !weights.mayUnderflow() &&
                              !scores.floor && !scores.logitOfNaN;
    masking.zeroesValues = !zeroedBy->dependsOn(~weights.values->vars);
    if (!masking.zeroesValues && !isShareKnown)
      return cx.miss("some of its results are set to zero without normalising again; mask the "
                     "scores instead");
    if (!masking.zeroesValues)
      masking.weighed = classifyVisibility(cx, roles, zeroedBy);
  }
  if (scores.roundsBias)
    roundBias(masking, visible);

  // Moving a whole row by a constant is felt by whatever does not move with it.
  const bool mayShiftRows = !weights.feelsShifts() && !scores.floor &&
                            (!masking.isFinite() || swallows(masking.hiddenScore));
  if (!scores.argument)
    simplifyBias(cx, roles, masking, scores.precision, mayShiftRows);
  if (failed(checkOddRows(masking, visible)))
    return failure();

  const double least = masking.bias ? cx.bounds.of(masking.bias).lo : 0;
  const bool addsHiddenScore =
      masking.emptyRows == EmptyRows::Penalty || masking.emptyRows == EmptyRows::FillThenBias;
  if (scores.precision != cx.f32 && (addsHiddenScore || least <= flashrt::roundedScore))
    masking.scoreType = scores.precision;
  const double lowest = least + (addsHiddenScore ? masking.hiddenScore : 0);
  masking.zeroesWeightlessRows =
      weights.zeroesEmptyRows && (!scores.floor || weights.mayUnderflow()) &&
      (weights.mayUnderflow() || (masking.isFinite() && masking.emptyRows != EmptyRows::Mean &&
                                  roundTo(lowest, scores.precision) == -kInfinity));
  return masking;
}

/// Takes the first choice of masks that needs neither a query-by-key bias nor a copy of the keys;
/// or else the first with only the copy; or else the first that works.
FailureOr<Masking> MaskingMatcher::match() {
  SmallVector<Expr> conditions;
  findHidingConditions(added, conditions);

  // All of them; one that would be costly as a bias; the infinite ones; any other one; or none.
  SmallVector<SmallVector<Expr>> choices{conditions};
  choices.push_back(llvm::filter_to_vector(
      conditions, [&](Expr e) { return ceilingWhereHidden(e) == -kInfinity; }));
  for (Expr condition : conditions)
    choices.insert(roles.isPairwise(condition) ? choices.begin() + 1 : choices.end(), {condition});
  choices.emplace_back();

  FailureOr<Masking> copying = failure(), dense = failure();
  std::string firstReason;
  for (const SmallVector<Expr> &choice : choices) {
    FailureOr<Masking> masking = tryMasks(choice);
    if (failed(masking) && firstReason.empty())
      firstReason = cx.reason;
    const bool isLinear =
        succeeded(masking) && (!masking->bias || !roles.isPairwise(masking->bias));
    if (isLinear && !masking->selectedKeys)
      return masking;
    if (FailureOr<Masking> &fallback = isLinear ? copying : dense; failed(fallback))
      fallback = masking;
  }
  if (succeeded(copying))
    return copying;
  // All the masks together fit no row of the table, so one of them is left in that bias.
  if (conditions.size() > 1 && failed(tryMasks(conditions)))
    if (FailureOr<Masking> masking = maskWithFunction(conditions); succeeded(masking))
      return masking;
  if (failed(dense))
    dense = maskSelectsAlone();
  if (failed(dense))
    return cx.miss(firstReason);
  return dense;
}

FailureOr<Masking> matchMasking(MatchContext &cx, const Roles &roles, const Weights &weights,
                                const Scores &scores) {
  return MaskingMatcher(cx, roles, weights, scores).match();
}

} // namespace mlir::flash
