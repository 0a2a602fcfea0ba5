// Sorts what the probabilities are multiplied by on their way into the sum.
//
//   A factor or gate that varies       becomes
//   by key, and along the most axes    the values
//   by key, as the values do           part of the values
//   not by key                         something done to the rows of the output
//   by query and key, as a gate        `zeroedBy`, which a mask must account for
//   as the logits do, and is marked    dropout
//   by query and key, as a factor      a miss: it is other dropout, or a mask of numbers
#include "Match.h"

namespace mlir::flash {

/// Takes the values out of the factors.
static Expr takeValues(SmallVectorImpl<Expr> &factors, VarSet keyVars, VarSet logitVars) {
  auto rank = [&](Expr e) {
    return std::tuple(e->dependsOn(keyVars), e->dependsOn(~logitVars), llvm::popcount(e->vars));
  };
  auto *best = llvm::max_element(factors, [&](Expr x, Expr y) { return rank(x) < rank(y); });
  if (best == factors.end() || !(*best)->dependsOn(keyVars))
    return nullptr;
  Expr values = *best;
  factors.erase(best);
  return values;
}

/// Takes out of the factors one that holds a draw for each logit, and returns its op; or null.
static Operation *takeDropout(SmallVectorImpl<Expr> &factors, VarSet logitVars) {
  for (Expr &factor : factors) {
    Expr draw = stripCasts(factor);
    Operation *op = draw->is(Kind::Load) ? draw->value.getDefiningOp() : nullptr;
    if (op && op->hasAttrOfType<FloatAttr>(kDropoutAttrName) && op->getNumOperands() != 0 &&
        draw->vars == logitVars) {
      factors.erase(&factor);
      return op;
    }
  }
  return nullptr;
}

FailureOr<Weights> matchWeights(MatchContext &cx, Expr term, Value softmax, ArrayRef<Expr> keys) {
  ExprBuilder &b = cx.b;
  std::optional<Factors> factors;
  const FailureOr<RowSoftmax> row = matchRowSoftmax(cx, term, softmax, keys, factors);
  if (failed(row))
    return failure();
  Weights weights{*row};
  weights.precision = factors->narrowest;
  const VarSet keyVars = varsOf(keys), logitVars = weights.logits->vars | weights.gate->vars;
  Expr zero = b.real(0, cx.f32), one = b.real(1, cx.f32);
  Expr normaliser =
      findNode(term, [&](Expr e) { return e->value == softmax && e->is(Kind::Load); });

  // A gate that only multiplies is a factor of 0 or 1, unless a mask may have hidden those keys.
  weights.rowGate = weights.zeroedBy = weights.droppedBy = b.boolean(true);
  auto require = [&](Expr &all, Gate gate) { all = b.all({all, gate.condition}); };
  for (Gate gate : factors->gates) {
    const bool byKey = gate.condition->dependsOn(keyVars);
    if (!byKey && contains(gate.condition, normaliser))
      return cx.miss(
          "rows are set to zero by a test of its sum that may fail on ordinary rows too");
    if (gate.drops(normaliser))
      require(byKey ? weights.droppedBy : weights.rowGate, gate);
    if (byKey && !gate.condition->dependsOn(~logitVars))
      require(weights.zeroedBy, gate);
    else if (byKey || !gate.drops(normaliser))
      factors->above.push_back(b.select(gate.condition, one, zero));
  }

  weights.dropout = takeDropout(factors->above, logitVars);
  Expr values = weights.values = takeValues(factors->above, keyVars, logitVars);
  if (!values)
    return cx.dismiss("its result is summed without values that vary by key");
  weights.rowFactor = one;
  for (auto [list, kind] : {std::pair(&factors->above, Kind::Mul), {&factors->below, Kind::Div}})
    for (Expr factor : *list) {
      const bool byKey = factor->dependsOn(keyVars);
      if (factor->type.isF64() || (byKey && factor->dependsOn(~values->vars)))
        return cx.miss("its result is multiplied by a mask or dropout before it meets the values; "
                       "mask the scores instead, and export in evaluation mode");
      Expr &target = byKey ? weights.values : weights.rowFactor;
      target = b.apply(kind, b.cast(target, cx.f32), b.cast(factor, cx.f32));
    }

  // The kernels multiply a hidden value by zero, which keeps a NaN that a select would have
  // dropped.
  for (Gate gate : factors->gates) {
    if (!gate.condition->dependsOn(keyVars) || !gate.drops(values))
      continue;
    if (gate.condition->dependsOn(~values->vars))
      return cx.miss("a select drops its products with the values, for some queries and not for "
                     "others; select the probabilities instead");
    weights.values = b.select(gate.condition, weights.values, b.real(0, weights.values->type));
  }
  return weights;
}

} // namespace mlir::flash
