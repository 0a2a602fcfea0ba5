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
        addsInF32(scores.addsInF32), added(recoverTerm(scores.added)),
        kept(recoverCondition(scores.kept)), zeroedBy(recoverCondition(weights.zeroedBy)) {}

  FailureOr<Masking> match();

private:
  Expr splitOnIndicator(Expr e);
  Expr splitOnPadding(Expr term);
  Expr recoverCondition(Expr condition);
  Expr recoverTerm(Expr term, unsigned levels = 4);
  void findHidingConditions(Expr term, SmallVectorImpl<Expr> &conditions);
  SmallVector<Expr> assume(Expr term, Expr condition, bool truth);
  Expr total(ArrayRef<Expr> terms);
  double hiddenScore(Expr condition) { return Addends(assume(added, condition, false)).constant; }

  bool hides(double term) const { return term <= roundTo(kHidingTerm, precision); }
  double reach(double term) const;
  Expr magnified(Expr term);
  bool swallows(double term) const { return reach(term) >= 8; }

  FailureOr<Masking> tryMasks(ArrayRef<Expr> conditions);
  LogicalResult explainEmptyRows(Expr condition, Masking &masking);

  MatchContext &cx;
  ExprBuilder &b;
  const Roles &roles;
  const Weights &weights;
  Type precision;
  bool addsInF32;
  Expr added, kept, zeroedBy;
};

} // namespace

/// Brings out a mask that is multiplied with run-time numbers, if that alone decides `e`:
///
///   (1 - causal * padding[j]) * lowest   ==>   causal ? (1 - padding[j]) * lowest : lowest
Expr MaskingMatcher::splitOnIndicator(Expr e) {
  auto isIndicator = [](Expr part) { return part->is(Kind::Select) && part->isChoice; };
  const bool isTerm = e->type == cx.f32;
  Expr indicator = roles.isPairwise(e) && !e->is(Kind::Select) ? findNode(e, isIndicator) : nullptr;
  if (!indicator)
    return e;
  auto given = [&](Expr value) {
    DenseMap<Expr, Expr> replacements{{indicator, value}};
    // In a term, zero times infinity would leave the source without a finite result.
    if (isTerm && value->isReal(0))
      walk(e, [&](Expr part) {
        if (part->is(Kind::Mul) && llvm::is_contained(part->operands, indicator))
          replacements[part] = value;
        return part->is(Kind::Add) || part->is(Kind::Neg) || part->is(Kind::Mul) ||
               part->is(Kind::Cast);
      });
    return b.substitute(e, replacements);
  };
  Expr condition = indicator->operand(0), x = given(indicator->operand(1)),
       y = given(indicator->operand(2));
  auto hidesKey = [&](Expr arm) {
    return arm->isFalse() || (arm->is(Kind::Real) && hides(arm->real));
  };
  if (hidesKey(x) == hidesKey(y) || (isTerm && weights.dropsNaN))
    return e;
  return hidesKey(y) ? b.select(condition, x, y) : b.select(b.negate(condition), y, x);
}

/// Brings out padding that arrives as numbers. They are 0 or 1 in practice but not for certain, so
/// a bias stays, which is zero for both:
///
///   f(m[j]), where f(0) hides and f(1) = 0   ==>   (m[j] != 0 ? 0 : f(0)) + f(m[j] != 0 ? m[j] :
///   1)
Expr MaskingMatcher::splitOnPadding(Expr term) {
  Expr flag = findNode(term, [](Expr e) { return e->is(Kind::Load); });
  if (!flag || flag->type.isInteger(1) || term->is(Kind::Select) ||
      !flag->dependsOn(varsOf(roles.keys)) ||
      term->dependsOn(~varsOf(flatten({roles.batch, roles.keys}))))
    return term;
  const bool isInteger = flag->type.isIndex();
  auto number = [&](int n) { return isInteger ? b.integer(n) : b.real(n, flag->type); };
  Expr hidden = b.substitute(term, flag, number(0));
  if (!hidden->is(Kind::Real) || !hides(hidden->real) ||
      !b.substitute(term, flag, number(1))->isReal(0))
    return term;
  Expr isToken = isInteger ? b.negate(b.equal(flag, number(0)))
                           : b.compare(arith::CmpFPredicate::UNE, flag, number(0));
  return b.apply(Kind::Add, b.select(isToken, b.real(0, cx.f32), hidden),
                 b.substitute(term, flag, b.select(isToken, flag, number(1))));
}

Expr MaskingMatcher::recoverCondition(Expr condition) {
  return b.all(llvm::map_to_vector(conjunctsOf(condition), [&](Expr part) {
    return splitOnIndicator(recoverConstant(cx, roles, part));
  }));
}

Expr MaskingMatcher::recoverTerm(Expr term, unsigned levels) {
  Expr sum = b.real(0, cx.f32);
  for (Expr part : termsOf(term)) {
    if (!part->is(Kind::Select) || levels == 0 || part->branches > kMaxBranches) {
      part = splitOnPadding(splitOnIndicator(recoverConstant(cx, roles, part)));
    } else {
      // Conjuncts show when the condition is the one under which keys are visible.
      const bool flips = hides(Addends(part->operand(1)).constant);
      Expr condition = flips ? b.negate(part->operand(0)) : part->operand(0);
      part = b.select(recoverCondition(condition),
                      recoverTerm(part->operand(flips ? 2 : 1), levels - 1),
                      recoverTerm(part->operand(flips ? 1 : 2), levels - 1));
    }
    sum = b.apply(Kind::Add, sum, part);
  }
  return sum;
}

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

/// The size of the addends that vanish when they are added to `term`; 0 if scores do not. In a
/// 16-bit type that happens far sooner than in f32, and the kernels' f32 would not repeat it.
double MaskingMatcher::reach(double term) const {
  if (term > kSwallowingTerm && precision == cx.f32)
    return 0;
  const int digits = cast<FloatType>(precision).getFPMantissaWidth();
  return std::isinf(term) ? kInfinity : std::ldexp(1.0, std::ilogb(term) - digits - 1);
}

/// Scales up the values of a term that swallow scores in the source's 16-bit type, until they do so
/// in f32. For f16 this maps its lowest value to f32's, so sums overflow in both alike.
Expr MaskingMatcher::magnified(Expr term) {
  const bool isHalf = precision.isF16();
  auto real = [&](double x) { return b.real(x, cx.f32); };
  Expr narrow = b.cast(b.cast(term, precision), cx.f32);
  Expr swallowsOnlyThere =
      b.all({b.compare(arith::CmpFPredicate::OLE, narrow, real(isHalf ? -0x1p15 : -0x1p13)),
             b.compare(arith::CmpFPredicate::OGT, narrow, real(-0x1p40))});
  return b.select(swallowsOnlyThere, b.apply(Kind::Mul, narrow, real(isHalf ? 0x1p112 : 0x1p87)),
                  term);
}

LogicalResult MaskingMatcher::explainEmptyRows(Expr condition, Masking &masking) {
  Addends hidden(assume(added, condition, false)), visible(masking.bias);
  const double score = hidden.constant;
  auto vanishes = [&](Expr term) { return cx.bounds.of(term).magnitude() <= reach(score); };
  llvm::erase_if(hidden.others, vanishes);
  llvm::erase_if(visible.others, vanishes);

  const bool replacesScore = implies(kept, condition);
  if (hidden.others.empty() && (replacesScore || swallows(score))) {
    // Hidden keys all score the same. Does a visible one always score far more?
    const double least = cx.bounds.of(masking.bias).lo;
    const bool standsOut = !hides(least) || (score <= kSwallowingTerm && least > score / 2);
    masking.emptyRows = standsOut && !weights.sink ? EmptyRows::Mean : EmptyRows::Fill;
    masking.hiddenScore = score;
    return success();
  }
  const bool keepsScore =
      llvm::none_of(conjunctsOf(condition), [&](Expr e) { return implies(kept, e); });
  masking.emptyRows = EmptyRows::Penalty;
  masking.hiddenScore = score - visible.constant;
  return success(hidden.others == visible.others && (keepsScore || swallows(score)) &&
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
  const bool biasIsMask = findNode(masking.bias, [&](Expr e) {
    return e->is(Kind::Real) && std::isfinite(e->real) && hides(-std::abs(e->real));
  });
  if (weights.losesLargeSums && (masking.emptyRows != EmptyRows::Zero || biasIsMask))
    return cx.miss("it goes through a log-sum-exp that loses the sum on rows that a finite mask "
                   "hides whole; mask with minus infinity, or divide by the sum");

  const bool magnifies = precision != cx.f32 && !addsInF32;
  if (magnifies)
    masking.hiddenScore = magnified(b.real(masking.hiddenScore, cx.f32))->real;
  const bool hiddenKeysCount =
      masking.emptyRows == EmptyRows::Fill || masking.emptyRows == EmptyRows::Penalty;
  simplifyBias(cx, roles, masking,
               /*mayShiftRows=*/!weights.sink &&
                   (!hiddenKeysCount || masking.hiddenScore <= kSwallowingTerm));
  if (masking.bias && magnifies &&
      (biasIsMask || (hiddenKeysCount && !roles.isPairwise(masking.bias))))
    masking.bias = magnified(masking.bias);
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
