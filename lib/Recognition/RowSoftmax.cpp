// Recognises a softmax in any of its spellings:
//
//   linalg.softmax(x)     exp(x - m) / sum     exp(x - m) * (1 / sum)     exp(x - m - log(sum))
//
// where m is a maximum or is absent, the sum may have a sink beside it, and guards may turn rows
// without a key into zeros.
#include "Match.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

namespace mlir::flash {
namespace {

/// The terms of a reduction along the keys. A sink is one more term, before or after them.
struct Row {
  Expr term;
  Expr extra = nullptr;
};

bool holds(Expr comparison, double a, double b) {
  return evaluateComparison(comparison->predicate(), a, b);
}

bool readsReduction(Expr e) {
  auto op = e->is(Kind::Load) ? e->value.getDefiningOp<linalg::LinalgOp>() : nullptr;
  return op && op.getNumReductionLoops() != 0;
}

bool isMaximum(Expr e) { return isReduction(e, Combiner::Max) || isReduction(e, Combiner::MaxNum); }

/// Removes and returns the first factor that passes the test; or null.
Expr take(SmallVectorImpl<Expr> &factors, function_ref<bool(Expr)> test) {
  auto *found = llvm::find_if(factors, test);
  if (found == factors.end())
    return nullptr;
  Expr factor = *found;
  factors.erase(found);
  return factor;
}

class SoftmaxMatcher {
public:
  SoftmaxMatcher(MatchContext &cx, ArrayRef<Expr> keys)
      : cx(cx), b(cx.b), keys(keys), keyVars(varsOf(keys)) {}

  FailureOr<RowSoftmax> match(Expr term, Value softmax, std::optional<Factors> &factors);

private:
  SmallVector<Row, 2> openRows(Expr reduction);
  LogicalResult matchNamed(linalg::SoftmaxOp op, Expr term);
  LogicalResult matchSum(Expr term);
  LogicalResult takeQuotient(Factors &factors);
  LogicalResult matchDenominator(Expr denominator);
  bool matchLogSum(Expr exponent);
  void peelTemperature();
  LogicalResult matchSink();
  LogicalResult stripShifts();
  LogicalResult matchOtherShift(Expr shift, Expr logits);
  bool isRowMax(Expr shift, Expr logits, bool anyStart = false);
  LogicalResult takeGuards(Factors &factors);
  bool isEmptyRowGuard(Expr gate);
  bool isNaNGuard(Expr gate);
  LogicalResult probeOddRows(Expr term, const Factors &others);
  Expr evaluateInRow(Expr e, DenseMap<Expr, Expr> &given);

  bool readsSum(Expr e) const { return contains(e, normaliser); }
  LogicalResult missOtherAxis(Expr term);
  LogicalResult missSomeKeys() {
    return cx.miss(
        "the product with the values does not sum over just the keys that it normalises");
  }

  MatchContext &cx;
  ExprBuilder &b;
  ArrayRef<Expr> keys;
  VarSet keyVars;

  RowSoftmax result;
  Expr normaliser = nullptr;  ///< The load of the sum, or of the named softmax.
  Expr exponential = nullptr; ///< The sum's term, gates aside; null for a named softmax.
  SmallVector<Expr> sumGates;
  SmallVector<Expr> extraTerms; ///< Of the denominator.
  SmallVector<Expr> stages;     ///< The logits, before each shift is taken off and after the last.
  Expr rowMax = nullptr;        ///< Set if the sum is at least 1 in a row that has a key.
  bool guardsSum = false;
};

} // namespace

/// The ways in which a reduction can run along the keys.
SmallVector<Row, 2> SoftmaxMatcher::openRows(Expr reduction) {
  const SmallVector<Expr> extents = cx.analysis.reducedExtents(reduction);
  auto at = [&](ArrayRef<Expr> point) { return cx.analysis.reducedTerm(reduction, point); };
  if (extents == extentsOf(keys)) {
    Expr term = at(keys);
    return term ? SmallVector<Row, 2>{{term}} : SmallVector<Row, 2>();
  }
  SmallVector<Row, 2> rows;
  if (keys.size() == 1 && extents.size() == 1 && extents[0] == b.add(keys[0]->extent(), 1))
    rows = {{at(keys), at(keys[0]->extent())}, {at(b.add(keys[0], 1)), at(b.integer(0))}};
  llvm::erase_if(rows, [](Row row) { return !row.term || !row.extra; });
  return rows;
}

/// The product sums across rows. Values would share a batch or head axis with the probabilities;
/// the weights that mix heads share only the axis that is summed.
LogicalResult SoftmaxMatcher::missOtherAxis(Expr term) {
  if (findNode(term, [&](Expr e) { return e->is(Kind::Log) && readsSum(e); }) &&
      !findNode(term, [](Expr e) { return e->is(Kind::Exp) || e->is(Kind::Exp2); }))
    return cx.dismiss("its logarithm is summed, as in a loss, so this is not attention");
  const auto isOwn = [&](Expr e) {
    return readsSum(e) || stripCasts(e)->is(Kind::Exp) || stripCasts(e)->is(Kind::Exp2);
  };
  VarSet own = 0, others = 0;
  const Factors factors(b, term, [](Expr) { return true; });
  for (Expr factor : factors.above)
    (isOwn(factor) ? own : others) |= factor->vars & ~keyVars;
  if (llvm::popcount(own) >= 2 && !(own & others))
    return cx.miss(
        "its probabilities are summed across heads or other rows, as when heads are mixed "
        "or their weights averaged, so the query-by-key matrix must be computed");
  (void)cx.miss("it normalises along another axis than the one that the product with the values "
                "sums over");
  cx.missedAxis = true;
  return failure();
}

LogicalResult SoftmaxMatcher::matchNamed(linalg::SoftmaxOp op, Expr term) {
  SmallVector<Expr> indices(normaliser->operands);
  Expr along = std::exchange(indices[op.getDimension()], b.integer(0));
  Expr extent = cx.analysis.extent(op.getInput(), op.getDimension());
  Expr key = indexOf(b, keys), count = sizeOf(b, keys);
  const bool hasSink = extent == b.add(count, 1) && (along == key || along == b.add(key, 1));
  if (varsOf(indices) & keyVars)
    return missOtherAxis(term);
  if (!hasSink && (along != key || extent != count))
    return missSomeKeys();

  result.logits = cx.analysis.element(op.getInput(), normaliser->operands);
  if (hasSink) {
    indices[op.getDimension()] = along == key ? count : b.integer(0);
    result.sink = cx.analysis.element(op.getInput(), indices);
  }
  return success();
}

LogicalResult SoftmaxMatcher::matchSum(Expr term) {
  if (normaliser->dependsOn(keyVars))
    return missOtherAxis(term);
  for (Row row : openRows(normaliser)) {
    const Factors summed(b, row.term, [](Expr) { return true; });
    if (summed.above.size() != 1 || !summed.below.empty())
      return cx.miss("its exponentials are multiplied by weights that are not known to be 0 or 1; "
                     "pass the mask as booleans");
    exponential = summed.above[0];
    if (!exponential->is(Kind::Exp) && !exponential->is(Kind::Exp2))
      continue;
    // Through log-sum-exp, the product holds a second exponential instead of this one.
    if (row.extra && !contains(term, exponential->input()) && !contains(term, exponential))
      continue;
    sumGates = llvm::map_to_vector(summed.gates, [](Gate gate) { return gate.condition; });
    for (Expr extra : {row.extra, cx.analysis.initialValue(normaliser)})
      if (extra && !extra->isReal(0))
        extraTerms.push_back(stripCasts(extra));
    result.logits = exponential->input();
    return success();
  }
  return missSomeKeys();
}

/// Takes the probability out of the factors: the named softmax, the exponential and its sum, or the
/// one exponential of a log-softmax.
LogicalResult SoftmaxMatcher::takeQuotient(Factors &factors) {
  auto takeAbove = [&](Expr wanted) {
    return take(factors.above, [&](Expr e) { return e == wanted; });
  };
  if (!exponential && takeAbove(normaliser))
    return success();
  if (exponential && takeAbove(exponential)) {
    Expr denominator = take(factors.below, [&](Expr e) { return readsSum(e); });
    return denominator ? matchDenominator(denominator)
                       : cx.miss("its exponentials are not divided by their sum");
  }
  if (exponential && exponential->is(Kind::Exp) &&
      take(factors.above, [&](Expr e) { return e->is(Kind::Exp) && matchLogSum(e->input()); }))
    return success();
  return cx.miss("what meets the values is not its exponentials divided by their sum");
}

LogicalResult SoftmaxMatcher::matchDenominator(Expr denominator) {
  for (Expr e = stripCasts(denominator); e != normaliser; e = stripCasts(e)) {
    if (e->is(Kind::Add) && readsSum(e->lhs()) != readsSum(e->rhs())) {
      const bool sumIsFirst = readsSum(e->lhs());
      extraTerms.push_back(stripCasts(sumIsFirst ? e->rhs() : e->lhs()));
      e = sumIsFirst ? e->lhs() : e->rhs();
      continue;
    }

    // JAX's logsumexp allows for negative weights.
    if (isa_and_nonnull<math::AbsFOp>(e->prototype) && stripCasts(e->input()) == normaliser)
      break;

    // `max(sum, tiny)` and `sum == 0 ? 1 : sum` leave a sum of 1 or more alone.
    guardsSum = true;
    if (e->is(Kind::Max) && e->rhs()->is(Kind::Real) && e->rhs()->real <= 1) {
      e = e->lhs();
      continue;
    }
    if (e->is(Kind::Select) && e->condition()->is(Kind::Compare)) {
      Expr test = e->condition();
      const bool ordinary = holds(test, 1, 0);
      if (test->lhs() == e->arm(ordinary) && test->rhs()->isReal(0) &&
          e->arm(!ordinary)->is(Kind::Real)) {
        e = e->arm(ordinary);
        continue;
      }
    }
    return cx.miss("its sum is changed before it divides");
  }
  return success();
}

/// Whether an exponent is the summed one, less the log of the sum.
bool SoftmaxMatcher::matchLogSum(Expr exponent) {
  auto subtracted = [&](Expr e, Expr from) -> Expr {
    for (unsigned k = 0; k < 2 && e->is(Kind::Add); ++k)
      if (stripCasts(e->operand(k)) == stripCasts(from) && e->operand(1 - k)->is(Kind::Neg))
        return stripCasts(e->operand(1 - k)->input());
    return nullptr;
  };
  auto isLogSum = [&](Expr e) {
    return e && e->is(Kind::Log) && contains(e, normaliser) &&
           succeeded(matchDenominator(e->input()));
  };
  exponent = stripCasts(exponent);
  Expr summed = stripCasts(exponential->input());
  if (isLogSum(subtracted(exponent, summed))) {
    result.losesLargeSums = false;
    return true;
  }

  // x - (log(sum) + m)
  result.losesLargeSums = true;
  for (unsigned k = 0; k < 2 && summed->is(Kind::Add); ++k) {
    Expr logSumExp = subtracted(exponent, summed->operand(k));
    Expr shift = subtracted(summed, summed->operand(k));
    for (unsigned n = 0; n < 2 && shift && logSumExp && logSumExp->is(Kind::Add); ++n)
      if (stripCasts(logSumExp->operand(n)) == shift &&
          isLogSum(stripCasts(logSumExp->operand(1 - n))))
        return true;
  }
  return false;
}

/// A temperature, or a change of base, may come after the maximum is taken off.
void SoftmaxMatcher::peelTemperature() {
  result.logitScale = exponential->is(Kind::Exp2) ? std::numbers::ln2 : 1;
  double temperature = 1;
  Expr inner = peelScale(cx, result.logits, temperature, nullptr);
  if (temperature > 0 && extraTerms.empty()) {
    result.logits = inner;
    result.logitScale *= temperature;
  }
}

/// A term beside the sum is `exp(sink)`, or a constant, as in `1 + sum`.
LogicalResult SoftmaxMatcher::matchSink() {
  if (extraTerms.empty())
    return success();
  Expr extra = extraTerms[0];
  const bool isAlone = extraTerms.size() == 1 && exponential->is(Kind::Exp);
  if (isAlone && extra->is(Kind::Exp))
    result.sink = extra->input();
  else if (isAlone && extra->is(Kind::Real) && extra->real > 0)
    result.sink = b.real(std::log(extra->real), extra->type);
  else
    return cx.miss("a term is added to its sum that is not the exponential of a sink");
  return success();
}

/// Whether `shift` is the greatest of a row's logits, whenever that is finite. With `anyStart`,
/// the reduction may start from a constant that takes part.
bool SoftmaxMatcher::isRowMax(Expr shift, Expr logits, bool anyStart) {
  Expr reduction = findNode(shift, isMaximum);
  if (!reduction)
    return false;

  // A guard may ask only whether the maximum is finite, and then one sample of each sign tells all.
  bool onlyTestsFinite = true;
  walk(shift, [&](Expr e) {
    if (e == reduction || e->is(Kind::Real))
      return false;
    const bool comparesWithInfinity =
        e->is(Kind::Compare) &&
        (e->lhs() == e->rhs() || (e->rhs()->is(Kind::Real) && std::isinf(e->rhs()->real)));
    onlyTestsFinite &=
        comparesWithInfinity || isa_and_nonnull<math::AbsFOp>(e->prototype) ||
        (e->is(Kind::MaxNum) && e->rhs()->isReal(-kInfinity)) ||
        llvm::is_contained({Kind::Cast, Kind::Select, Kind::Not, Kind::And, Kind::Or}, e->kind);
    return true;
  });
  auto keeps = [&](double x) {
    return b.substitute(shift, reduction, b.real(x, reduction->type))->isReal(x);
  };
  if (!onlyTestsFinite || !keeps(3) || !keeps(-3))
    return false;

  Expr start = cx.analysis.initialValue(reduction);
  const auto &semantics = cast<FloatType>(start->type).getFloatSemantics();
  if (!start->is(Kind::Real) ||
      (!anyStart && start->real > APFloat::getLargest(semantics, true).convertToDouble()))
    return false;
  return llvm::any_of(openRows(reduction), [&](Row row) {
    return stripCasts(row.term) == stripCasts(logits) && (!row.extra || result.sink);
  });
}

/// Under the exponential, a shift may also be a maximum over more than the row's own logits: over
/// keys that the gate hides, over the sink, or over a constant.
LogicalResult SoftmaxMatcher::matchOtherShift(Expr shift, Expr logits) {
  auto coversRow = [&](Expr e) {
    if (isRowMax(e, b.select(b.all(sumGates), logits, b.real(-kInfinity, logits->type))))
      return true;
    return result.shiftsByGatedKeys = isRowMax(e, logits);
  };
  if (coversRow(shift))
    return success();
  shift = stripCasts(shift);
  if (isMaximum(shift) && sumGates.empty() && isRowMax(shift, logits, /*anyStart=*/true)) {
    result.leastShift = cx.analysis.initialValue(shift)->real * result.logitScale;
    return success();
  }
  for (unsigned k = 0; k < 2 && (shift->is(Kind::Max) || shift->is(Kind::MaxNum)); ++k) {
    Expr other = stripCasts(shift->operand(1 - k));
    const bool isSink = result.sink && stripCasts(result.sink) == other;
    if (!coversRow(shift->operand(k)) || (!isSink && !other->is(Kind::Real)))
      continue;
    if (!isSink)
      result.leastShift = other->real * result.logitScale;
    return success();
  }
  return cx.miss("what is taken off its logits is not the maximum of each row, so a row's "
                 "exponentials may all underflow");
}

/// Takes the maxima off the logits and the sink. There may be several, as where a model subtracts
/// one itself and then calls a softmax.
LogicalResult SoftmaxMatcher::stripShifts() {
  for (bool outermost = exponential != nullptr;; outermost = false) {
    Expr logits = stripCasts(result.logits);
    stages.push_back(logits);
    Expr negated = nullptr, rest = nullptr;
    for (unsigned k = 0; k < 2 && logits->is(Kind::Add); ++k)
      if (logits->operand(k)->is(Kind::Neg) && !logits->operand(k)->dependsOn(keyVars))
        std::tie(negated, rest) = std::pair(logits->operand(k), logits->operand(1 - k));
    if (!negated || !findNode(negated, readsReduction)) {
      if (outermost)
        result.leastShift = 0;
      return success();
    }
    Expr shift = negated->input();
    const bool isMax =
        isRowMax(shift, b.select(b.all(sumGates), rest, b.real(-kInfinity, rest->type)));
    if (!isMax && !outermost)
      return success();

    result.logits = rest;
    if (Expr sink = result.sink ? stripCasts(result.sink) : nullptr) {
      if (sink == negated)
        result.sink = b.real(0, sink->type);
      else if (sink->is(Kind::Add) && llvm::is_contained(sink->operands, negated))
        result.sink = sink->lhs() == negated ? sink->rhs() : sink->lhs();
      else
        return cx.miss("a term is added to its sum that the maximum was not taken off, so it is "
                       "not a sink");
    }
    if (isMax && outermost)
      rowMax = stripCasts(shift);
    if (!isMax && failed(matchOtherShift(shift, rest)))
      return failure();
  }
}

/// Whether a gate closes only on rows in which every logit is minus infinity. A test of the sum may
/// also close on NaN, which the op's lse can tell; the others must not.
bool SoftmaxMatcher::isEmptyRowGuard(Expr gate) {
  auto tells = [&](Expr test, double ordinary, double empty) {
    return test->is(Kind::Compare) && test->rhs()->isReal(empty) && holds(test, ordinary, empty);
  };
  if (gate->is(Kind::Compare) && rowMax) {
    Expr tested = stripCasts(gate->lhs());
    return (tested == normaliser && tells(gate, 1, 0)) ||
           (tested == rowMax && isReduction(tested, Combiner::Max) && tells(gate, 0, -kInfinity) &&
            holds(gate, NAN, -kInfinity));
  }

  const bool negated = gate->is(Kind::Not);
  Expr reduction = negated ? gate->input() : gate;
  if (!isReduction(reduction, negated ? Combiner::All : Combiner::Any) ||
      cx.analysis.initialValue(reduction) != b.boolean(negated))
    return false;
  return llvm::any_of(openRows(reduction), [&](Row row) {
    Expr test = negated ? b.negate(row.term) : row.term;
    return tells(test, 0, -kInfinity) && holds(test, NAN, -kInfinity) &&
           llvm::is_contained(stages, stripCasts(test->lhs()));
  });
}

/// Whether a gate closes only where the probability is NaN. Under a maximum, whole rows are.
bool SoftmaxMatcher::isNaNGuard(Expr gate) {
  if (!gate->is(Kind::Compare) || gate->lhs() != gate->rhs() || !holds(gate, 0, 0) ||
      (exponential && !rowMax))
    return false;
  const Factors tested(b, gate->lhs(), [](Expr) { return true; });
  auto isOwn = [&](Expr factor) { return factor == exponential || factor == normaliser; };
  return llvm::all_of(tested.above, isOwn) && llvm::all_of(tested.below, isOwn) && readsSum(gate) &&
         llvm::all_of(tested.gates, [&](Gate inner) {
           return !inner.drops(normaliser) && llvm::is_contained(sumGates, inner.condition);
         });
}

/// Takes out the gates that change no ordinary row. One that also drops the values stays.
LogicalResult SoftmaxMatcher::takeGuards(Factors &factors) {
  for (Expr condition : sumGates)
    if (llvm::none_of(factors.gates, [&](Gate gate) { return gate.condition == condition; }))
      return cx.miss("keys are left out of its sum but not out of the product with the values");
  if (guardsSum && (!rowMax || result.sink))
    return cx.miss("its sum is guarded against being small, and the row's maximum is not taken off "
                   "first, so the guard may change ordinary rows");
  result.gate = b.all(sumGates);
  llvm::erase_if(factors.gates, [&](Gate gate) {
    if (llvm::is_contained(sumGates, gate.condition))
      return llvm::none_of(factors.above, [&](Expr factor) { return gate.drops(factor); });
    return (!gate.condition->dependsOn(keyVars) && isEmptyRowGuard(gate.condition)) ||
           isNaNGuard(gate.condition);
  });
  return success();
}

/// `e` with the `given` replacements, and each reduction along the keys worked out as if all of
/// them were alike.
Expr SoftmaxMatcher::evaluateInRow(Expr e, DenseMap<Expr, Expr> &given) {
  walk(e, [&](Expr part) {
    const auto combiner = part->is(Kind::Load) ? getCombiner(part->value) : std::nullopt;
    if (given.contains(part) || !combiner)
      return !given.contains(part);
    auto combine = [&](Expr x, Expr y) {
      switch (*combiner) {
      case Combiner::Sum:
        return b.apply(Kind::Add, x, y);
      case Combiner::Max:
        return b.apply(Kind::Max, x, y);
      case Combiner::MaxNum:
        return b.apply(Kind::MaxNum, x, y);
      case Combiner::Any:
        return b.any({x, y});
      case Combiner::All:
        return b.all({x, y});
      }
      llvm_unreachable("unknown combiner");
    };
    for (Row row : openRows(part)) {
      Expr total = evaluateInRow(cx.analysis.initialValue(part), given);
      for (Expr term : {row.term, row.extra})
        total = term ? combine(total, evaluateInRow(term, given)) : total;
      if (total->isConstant())
        given[part] = total;
    }
    return false;
  });
  return b.substitute(e, given);
}

/// Guards come in many spellings, and some do not work: a mask that multiplies leaves NaN as it is.
/// So instead of reading their intent, this computes the source's term in each kind of odd row.
LogicalResult SoftmaxMatcher::probeOddRows(Expr term, const Factors &others) {
  bool understood = true;
  auto isZero = [&](double logit, bool passesGate, double sink) {
    DenseMap<Expr, Expr> given;
    auto set = [&](Expr e, double x) {
      if (e && !e->isConstant())
        given[e] = b.real(x, e->type);
    };
    auto decide = [&](Expr condition, bool truth) {
      given[condition] = b.boolean(truth);
      given[b.negate(condition)] = b.boolean(!truth);
    };
    for (Expr factor : llvm::concat<const Expr>(others.above, others.below))
      set(factor, 1);
    for (Gate gate : others.gates)
      decide(gate.condition, true);
    for (Expr condition : sumGates)
      decide(condition, passesGate);
    set(stripCasts(result.logits), logit);
    set(result.sink ? stripCasts(result.sink) : nullptr, sink);
    if (!exponential) {
      // A named softmax gives all to its sink, unless a shift has already made NaN of the row.
      const bool hasSink = result.sink && (result.sink->isConstant() || sink > -kInfinity);
      set(normaliser, hasSink && evaluateInRow(stages[0], given)->isReal(-kInfinity) ? 0 : NAN);
    }
    Expr value = evaluateInRow(term, given);
    understood &= value->is(Kind::Real) && (value->real == 0 || std::isnan(value->real));
    return value->isReal(0);
  };

  const bool zeroesInfinite = isZero(-kInfinity, /*passesGate=*/true, /*sink=*/-kInfinity);
  result.zeroesEmptyRows =
      sumGates.empty() ? zeroesInfinite : isZero(0, /*passesGate=*/false, /*sink=*/-kInfinity);
  result.zeroesNaNRows = isZero(NAN, /*passesGate=*/true, /*sink=*/0);
  result.spoilsInfiniteRows = zeroesInfinite != result.zeroesEmptyRows ||
                              (result.sink && !isZero(-kInfinity, /*passesGate=*/true, /*sink=*/0));
  return understood ? success() : cx.miss("what it gives a row that sees no key is not understood");
}

/// For `(mask ? exp(x - max(x)) / (exp(sink - max(x)) + sum) : 0) * v`, the steps find:
///
///   matchSum       the sum, and in it the exponential
///   takeQuotient   the exponential over the denominator, which has one term beside the sum
///   matchSink      that this term is the exponential of `sink - max(x)`
///   stripShifts    `x` and `sink`, without the maximum
///   takeGuards     none, so `mask` and `v` stay in `factors`
FailureOr<RowSoftmax> SoftmaxMatcher::match(Expr term, Value softmax,
                                            std::optional<Factors> &factors) {
  normaliser = findNode(term, [&](Expr e) { return e->is(Kind::Load) && e->value == softmax; });
  if (!normaliser)
    return cx.miss("an op between it and the product with the values is not understood, or they "
                   "are more than " +
                   Twine(ElementAnalysis::kMaxDepth) + " ops apart");
  auto named = softmax.getDefiningOp<linalg::SoftmaxOp>();
  if (failed(named ? matchNamed(named, term) : matchSum(term)))
    return failure();

  factors.emplace(b, term,
                  [&](Expr e) { return readsSum(e) || (exponential && contains(e, exponential)); });
  if (failed(takeQuotient(*factors)))
    return failure();
  if (llvm::any_of(llvm::concat<Expr>(factors->above, factors->below),
                   [&](Expr e) { return readsSum(e); }))
    return cx.miss("its result is used twice in the product with the values");

  if (exponential)
    peelTemperature();
  if (failed(matchSink()) || failed(stripShifts()) || failed(takeGuards(*factors)) ||
      failed(probeOddRows(term, *factors)))
    return failure();
  return result;
}

FailureOr<RowSoftmax> matchRowSoftmax(MatchContext &cx, Expr term, Value softmax,
                                      ArrayRef<Expr> keys, std::optional<Factors> &factors) {
  return SoftmaxMatcher(cx, keys).match(term, softmax, factors);
}

} // namespace mlir::flash
