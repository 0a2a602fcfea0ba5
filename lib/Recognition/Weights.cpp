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
  return evaluateComparison(static_cast<arith::CmpFPredicate>(comparison->numbers[0]), a, b);
}

bool readsReduction(Expr e) {
  auto op = e->is(Kind::Load) ? e->value.getDefiningOp<linalg::LinalgOp>() : nullptr;
  return op && op.getNumReductionLoops() != 0;
}

class WeightsMatcher {
public:
  WeightsMatcher(MatchContext &cx, ArrayRef<Expr> keys)
      : cx(cx), b(cx.b), keys(keys), keyVars(varsOf(keys)) {}

  FailureOr<Weights> match(Expr term, Value softmax);

private:
  SmallVector<Row, 2> openRows(Expr reduction);
  LogicalResult matchNamed(linalg::SoftmaxOp op);
  LogicalResult matchSum(Expr term);
  LogicalResult matchDenominator(Expr denominator);
  bool matchLogSum(Expr exponent);
  LogicalResult stripShifts();
  bool isRowMax(Expr shift, Expr logits);
  bool isEmptyRowGuard(Expr gate);
  bool isNaNGuard(Expr gate);
  LogicalResult sortOtherFactors(Factors &factors);

  LogicalResult missWrongAxis() {
    return cx.miss("it normalises along another axis than the one that the product with the values "
                   "sums over");
  }

  MatchContext &cx;
  ExprBuilder &b;
  ArrayRef<Expr> keys;
  VarSet keyVars;

  Weights weights;
  Expr normaliser = nullptr;  ///< The load of the sum, or of the named softmax.
  Expr exponential = nullptr; ///< The sum's term, gates aside.
  SmallVector<Expr> sumGates;
  SmallVector<Expr> extraTerms; ///< Of the denominator.
  SmallVector<Expr> stages;     ///< The logits, before each shift is taken off and after the last.
  Expr rowMax = nullptr;        ///< Set if the sum is at least 1 in a row that has a key.
  bool guardsSum = false;
};

} // namespace

/// The ways in which a reduction can run along the keys.
SmallVector<Row, 2> WeightsMatcher::openRows(Expr reduction) {
  const SmallVector<Expr> extents = cx.analysis.reducedExtents(reduction);
  auto at = [&](ArrayRef<Expr> point) { return cx.analysis.reducedTerm(reduction, point); };
  if (extents == extentsOf(keys)) {
    Expr term = at(keys);
    return term ? SmallVector<Row, 2>{{term}} : SmallVector<Row, 2>();
  }
  SmallVector<Row, 2> rows;
  if (keys.size() == 1 && extents.size() == 1 && extents[0] == b.add(keys[0]->operand(0), 1))
    rows = {{at(keys), at(keys[0]->operand(0))}, {at(b.add(keys[0], 1)), at(b.integer(0))}};
  llvm::erase_if(rows, [](Row row) { return !row.term || !row.extra; });
  return rows;
}

LogicalResult WeightsMatcher::matchNamed(linalg::SoftmaxOp op) {
  SmallVector<Expr> indices(normaliser->operands);
  Expr along = std::exchange(indices[op.getDimension()], b.integer(0));
  Expr extent = cx.analysis.extent(op.getInput(), op.getDimension());
  Expr key = indexOf(b, keys), count = sizeOf(b, keys);
  const bool hasSink = extent == b.add(count, 1) && (along == key || along == b.add(key, 1));
  if ((varsOf(indices) & keyVars) || (!hasSink && (along != key || extent != count)))
    return missWrongAxis();

  weights.logits = cx.analysis.element(op.getInput(), normaliser->operands);
  if (hasSink) {
    indices[op.getDimension()] = along == key ? count : b.integer(0);
    weights.sink = cx.analysis.element(op.getInput(), indices);
  }
  return success();
}

LogicalResult WeightsMatcher::matchSum(Expr term) {
  if (normaliser->dependsOn(keyVars))
    return missWrongAxis();
  for (Row row : openRows(normaliser)) {
    const Factors summed(b, row.term, [](Expr) { return true; });
    if (summed.above.size() != 1 || !summed.below.empty())
      return cx.miss("its exponentials are multiplied by weights that are not known to be 0 or 1; "
                     "pass the mask as booleans");
    exponential = summed.above[0];
    if (!exponential->is(Kind::Exp) && !exponential->is(Kind::Exp2))
      continue;
    // Through log-sum-exp, the product holds a second exponential instead of this one.
    if (row.extra && !contains(term, exponential->operand(0)) && !contains(term, exponential))
      continue;
    sumGates = summed.gates;
    for (Expr extra : {row.extra, cx.analysis.initialValue(normaliser)})
      if (extra && !extra->isReal(0))
        extraTerms.push_back(stripCasts(extra));
    weights.logits = exponential->operand(0);
    return success();
  }
  return missWrongAxis();
}

LogicalResult WeightsMatcher::matchDenominator(Expr denominator) {
  for (Expr e = stripCasts(denominator); e != normaliser; e = stripCasts(e)) {
    auto hasSum = [&](unsigned k) { return contains(e->operand(k), normaliser); };
    if (e->is(Kind::Add) && hasSum(0) != hasSum(1)) {
      extraTerms.push_back(stripCasts(e->operand(hasSum(0) ? 1 : 0)));
      e = e->operand(hasSum(0) ? 0 : 1);
      continue;
    }

    // `max(sum, tiny)` and `sum == 0 ? 1 : sum` leave a sum of 1 or more alone.
    guardsSum = true;
    if (e->is(Kind::Max) && e->operand(1)->is(Kind::Real) && e->operand(1)->real <= 1) {
      e = e->operand(0);
      continue;
    }
    if (e->is(Kind::Select) && e->operand(0)->is(Kind::Compare)) {
      Expr test = e->operand(0);
      const unsigned taken = holds(test, 1, 0) ? 1 : 2;
      if (test->operand(0) == e->operand(taken) && test->operand(1)->isReal(0) &&
          e->operand(3 - taken)->is(Kind::Real)) {
        e = e->operand(taken);
        continue;
      }
    }
    return cx.miss("its sum is changed before it divides");
  }
  return success();
}

/// Whether an exponent is the summed one, less the log of the sum.
bool WeightsMatcher::matchLogSum(Expr exponent) {
  auto subtracted = [&](Expr e, Expr from) -> Expr {
    for (unsigned k = 0; k < 2 && e->is(Kind::Add); ++k)
      if (stripCasts(e->operand(k)) == stripCasts(from) && e->operand(1 - k)->is(Kind::Neg))
        return stripCasts(e->operand(1 - k)->operand(0));
    return nullptr;
  };
  auto isLogSum = [&](Expr e) {
    return e && e->is(Kind::Log) && contains(e, normaliser) &&
           succeeded(matchDenominator(e->operand(0)));
  };
  exponent = stripCasts(exponent);
  Expr summed = stripCasts(exponential->operand(0));
  if (isLogSum(subtracted(exponent, summed))) {
    weights.losesLargeSums = false;
    return true;
  }

  // x - (log(sum) + m)
  weights.losesLargeSums = true;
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

/// Whether `shift` is the greatest of a row's logits, whenever that is finite.
bool WeightsMatcher::isRowMax(Expr shift, Expr logits) {
  Expr reduction = findNode(shift, [](Expr e) { return isReduction(e, Combiner::Max); });
  if (!reduction)
    return false;

  // A guard may ask only whether the maximum is finite, and then one sample of each sign tells all.
  bool onlyTestsFinite = true;
  walk(shift, [&](Expr e) {
    if (e == reduction || e->is(Kind::Real))
      return false;
    const bool comparesWithInfinity =
        e->is(Kind::Compare) &&
        (e->operand(0) == e->operand(1) ||
         (e->operand(1)->is(Kind::Real) && std::isinf(e->operand(1)->real)));
    onlyTestsFinite &=
        comparesWithInfinity || isa_and_nonnull<math::AbsFOp>(e->prototype) ||
        (e->is(Kind::MaxNum) && e->operand(1)->isReal(-kInfinity)) ||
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
      start->real > APFloat::getLargest(semantics, true).convertToDouble())
    return false;
  Expr gated = b.select(b.all(sumGates), logits, b.real(-kInfinity, logits->type));
  return llvm::any_of(openRows(reduction),
                      [&](Row row) { return stripCasts(row.term) == stripCasts(gated); });
}

/// A softmax is the same whatever is taken off a whole row, unless that swallows the logits. Right
/// under the exponential, such a shift leaves no finite result; further in, it must be their
/// maximum.
LogicalResult WeightsMatcher::stripShifts() {
  for (bool outermost = exponential != nullptr;; outermost = false) {
    Expr logits = stripCasts(weights.logits);
    stages.push_back(logits);
    Expr shift = nullptr, rest = nullptr;
    for (unsigned k = 0; k < 2 && logits->is(Kind::Add); ++k)
      if (logits->operand(k)->is(Kind::Neg) && !logits->operand(k)->dependsOn(keyVars))
        std::tie(shift, rest) = std::pair(logits->operand(k), logits->operand(1 - k));
    if (!shift || !findNode(shift, readsReduction))
      return success();
    const bool isMax = isRowMax(shift->operand(0), rest);
    if (!isMax && !outermost)
      return success();
    if (isMax && outermost)
      rowMax = stripCasts(shift->operand(0));

    weights.logits = rest;
    if (!weights.sink)
      continue;
    Expr sink = stripCasts(weights.sink);
    if (sink == shift)
      weights.sink = b.real(0, sink->type);
    else if (sink->is(Kind::Add) && llvm::is_contained(sink->operands, shift))
      weights.sink = sink->operand(sink->operand(0) == shift ? 1 : 0);
    else
      return cx.miss(
          "a term is added to its sum that the maximum was not taken off, so it is not a "
          "sink");
  }
}

/// Whether a gate closes only on rows in which every logit is minus infinity, or on NaN.
bool WeightsMatcher::isEmptyRowGuard(Expr gate) {
  auto accepts = [&](Expr test, double ordinary, double empty) {
    if (!test->is(Kind::Compare) || !test->operand(1)->isReal(empty) ||
        !holds(test, ordinary, empty))
      return false;
    weights.dropsNaN |= !holds(test, NAN, empty);
    return true;
  };
  if (gate->is(Kind::Compare) && rowMax) {
    Expr tested = stripCasts(gate->operand(0));
    return (tested == normaliser && accepts(gate, 1, 0)) ||
           (tested == rowMax && isReduction(tested, Combiner::Max) && accepts(gate, 0, -kInfinity));
  }

  const bool negated = gate->is(Kind::Not);
  Expr reduction = negated ? gate->operand(0) : gate;
  if (!isReduction(reduction, negated ? Combiner::All : Combiner::Any) ||
      cx.analysis.initialValue(reduction) != b.boolean(negated))
    return false;
  return llvm::any_of(openRows(reduction), [&](Row row) {
    Expr test = negated ? b.negate(row.term) : row.term;
    return test->is(Kind::Compare) && llvm::is_contained(stages, stripCasts(test->operand(0))) &&
           accepts(test, 0, -kInfinity);
  });
}

/// Whether a gate closes only where the probability is NaN. Under a maximum, whole rows are.
bool WeightsMatcher::isNaNGuard(Expr gate) {
  if (!gate->is(Kind::Compare) || gate->operand(0) != gate->operand(1) || !holds(gate, 0, 0) ||
      (exponential && !rowMax))
    return false;
  const Factors tested(b, gate->operand(0), [](Expr) { return true; });
  auto isOwn = [&](Expr factor) { return factor == exponential || factor == normaliser; };
  return llvm::all_of(tested.above, isOwn) && llvm::all_of(tested.below, isOwn) &&
         contains(gate, normaliser);
}

LogicalResult WeightsMatcher::sortOtherFactors(Factors &factors) {
  if (!llvm::all_of(sumGates, [&](Expr gate) { return llvm::is_contained(factors.gates, gate); }))
    return cx.miss("keys are left out of its sum but not out of the product with the values");

  const VarSet logitVars = weights.logits->vars | varsOf(sumGates);
  SmallVector<Expr> rowGates, keyGates;
  for (Expr gate : factors.gates) {
    if (llvm::is_contained(sumGates, gate) || (!gate->dependsOn(keyVars) && isEmptyRowGuard(gate)))
      continue;
    if (isNaNGuard(gate))
      weights.dropsNaN |= !holds(gate, NAN, NAN);
    else if (!gate->dependsOn(keyVars))
      rowGates.push_back(gate);
    else if (gate->dependsOn(~logitVars))
      factors.above.push_back(b.select(gate, b.real(1, cx.f32), b.real(0, cx.f32)));
    else
      keyGates.push_back(gate);
  }
  weights.gate = b.all(sumGates);
  weights.zeroedBy = b.all(keyGates);
  weights.rowGate = b.all(rowGates);
  if (contains(weights.rowGate, normaliser))
    return cx.miss("rows are set to zero by a test of its sum that may fail on ordinary rows too");

  // The values are the factor that varies along the most, and take the others that vary by key.
  auto variesByKey = [&](Expr e) { return e->dependsOn(keyVars); };
  auto *values = llvm::max_element(factors.above, [&](Expr x, Expr y) {
    auto rank = [&](Expr e) {
      return std::tuple(variesByKey(e), e->dependsOn(~logitVars), llvm::popcount(e->vars));
    };
    return rank(x) < rank(y);
  });
  if (values == factors.above.end() || !variesByKey(*values))
    return cx.miss("its result is summed without values that vary by key");
  weights.values = *values;
  factors.above.erase(values);

  weights.rowFactor = b.real(1, cx.f32);
  for (auto [list, kind] : {std::pair(&factors.above, Kind::Mul), {&factors.below, Kind::Div}})
    for (Expr factor : *list) {
      if (factor->type.isF64() || (variesByKey(factor) && factor->dependsOn(~weights.values->vars)))
        return cx.miss("its result is multiplied by a mask or dropout before it meets the values; "
                       "mask the scores instead, and export in evaluation mode");
      Expr &target = variesByKey(factor) ? weights.values : weights.rowFactor;
      target = b.apply(kind, b.cast(target, cx.f32), b.cast(factor, cx.f32));
    }
  return success();
}

FailureOr<Weights> WeightsMatcher::match(Expr term, Value softmax) {
  normaliser = findNode(term, [&](Expr e) { return e->is(Kind::Load) && e->value == softmax; });
  if (!normaliser)
    return cx.miss("an op between it and the product with the values is not understood, or they "
                   "are more than " +
                   Twine(ElementAnalysis::kMaxDepth) + " ops apart");
  auto named = softmax.getDefiningOp<linalg::SoftmaxOp>();
  if (failed(named ? matchNamed(named) : matchSum(term)))
    return failure();

  Factors factors(b, term, [&](Expr e) {
    return contains(e, normaliser) || (exponential && contains(e, exponential));
  });
  weights.precision = factors.narrowest;
  auto take = [](SmallVectorImpl<Expr> &list, function_ref<bool(Expr)> test) -> Expr {
    auto *found = llvm::find_if(list, test);
    Expr factor = found == list.end() ? nullptr : *found;
    if (factor)
      list.erase(found);
    return factor;
  };
  auto readsSum = [&](Expr e) { return contains(e, normaliser); };
  if (take(factors.above, [&](Expr e) { return e == (named ? normaliser : exponential); })) {
    Expr denominator = named ? normaliser : take(factors.below, readsSum);
    if (!denominator)
      return cx.miss("its exponentials are not divided by their sum");
    if (failed(matchDenominator(denominator)))
      return failure();
  } else if (named || !exponential->is(Kind::Exp) || !take(factors.above, [&](Expr e) {
               return e->is(Kind::Exp) && matchLogSum(e->operand(0));
             })) {
    return cx.miss("what meets the values is not its exponentials divided by their sum");
  }
  if (llvm::any_of(llvm::concat<Expr>(factors.above, factors.below), readsSum))
    return cx.miss("its result is used twice in the product with the values");

  if (exponential) {
    weights.logitScale = exponential->is(Kind::Exp2) ? std::numbers::ln2 : 1;
    // A temperature may be applied after the maximum is taken off.
    double temperature = 1;
    Expr inner = peelScale(cx, weights.logits, temperature, nullptr);
    if (temperature > 0 && extraTerms.empty())
      std::tie(weights.logits, weights.logitScale) =
          std::pair(inner, weights.logitScale * temperature);
  }
  if (!extraTerms.empty()) {
    Expr extra = extraTerms[0];
    if (extraTerms.size() == 1 && extra->is(Kind::Exp) && exponential->is(Kind::Exp))
      weights.sink = extra->operand(0);
    else if (extraTerms.size() == 1 && extra->is(Kind::Real) && extra->real > 0 &&
             exponential->is(Kind::Exp))
      weights.sink = b.real(std::log(extra->real), extra->type);
    else
      return cx.miss("a term is added to its sum that is not the exponential of a sink");
  }
  if (failed(stripShifts()))
    return failure();
  weights.isUnshifted = exponential && stages.size() == 1;
  if (guardsSum && (!rowMax || weights.sink))
    return cx.miss("its sum is guarded against being small, and the row's maximum is not taken off "
                   "first, so the guard may change ordinary rows");
  if (failed(sortOtherFactors(factors)))
    return failure();
  return weights;
}

FailureOr<Weights> matchWeights(MatchContext &cx, Expr term, Value softmax, ArrayRef<Expr> keys) {
  return WeightsMatcher(cx, keys).match(term, softmax);
}

} // namespace mlir::flash
