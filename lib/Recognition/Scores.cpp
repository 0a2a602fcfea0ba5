// Finds the product of queries and keys in the logits, and follows it out to the softmax. Whatever
// is done to it on the way becomes part of the scale, the cap, or one added term.
#include "Match.h"

#include "mlir/IR/Operation.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>

namespace mlir::flash {

Expr peelScale(MatchContext &cx, Expr e, double &scale, Expr *runtimeScale) {
  ExprBuilder &b = cx.b;
  if (e->is(Kind::Cast)) {
    double innerScale = 1;
    Expr innerRuntime = runtimeScale ? *runtimeScale : nullptr;
    Expr inner = peelScale(cx, e->operand(0), innerScale, runtimeScale ? &innerRuntime : nullptr);
    // Under a rounding, the scale may be what brings the values into range.
    Type source = stripCasts(inner)->type;
    if (source != e->type && narrower(e->type, source) != source)
      return e;
    scale *= innerScale;
    if (runtimeScale)
      *runtimeScale = innerRuntime;
    return b.cast(inner, e->type);
  }

  if (!e->is(Kind::Mul) && !e->is(Kind::Div))
    return e;
  const unsigned k = e->is(Kind::Div) || e->operand(0)->vars ? 1 : 0;
  Expr factor = e->operand(k);
  if (factor->vars || (factor->is(Kind::Real) ? !std::isnormal(factor->real) : !runtimeScale))
    return e;
  if (factor->is(Kind::Real))
    scale = e->is(Kind::Mul) ? scale * factor->real : scale / factor->real;
  else
    *runtimeScale = b.apply(e->kind, *runtimeScale, b.cast(factor, cx.f32));
  return peelScale(cx, e->operand(1 - k), scale, runtimeScale);
}

namespace {

class ScoreMatcher {
public:
  ScoreMatcher(MatchContext &cx, VarSet keyVars) : cx(cx), b(cx.b), keyVars(keyVars) {}

  FailureOr<Scores> match(const Weights &weights, Expr product);

private:
  LogicalResult openProduct(Expr product);
  bool isFedBy(Value tensor, Value source);
  LogicalResult step(Expr e, unsigned along);
  LogicalResult multiply(Kind kind, Expr factor);
  void multiply(double factor);
  void replaceUnless(Expr condition, Expr other);

  bool hasLeaf(Expr term, function_ref<bool(Expr)> test);
  Expr scaled(Expr term, double factor);
  Expr rounded(Expr term, Type type);
  Expr asTerm(Expr e, unsigned levels = 3);

  MatchContext &cx;
  ExprBuilder &b;
  VarSet keyVars;
  Scores scores;
  bool sourceDropsNaN = false;
};

} // namespace

bool ScoreMatcher::hasLeaf(Expr term, function_ref<bool(Expr)> test) {
  bool found = false;
  mapLeaves(b, term, [&](Expr leaf) {
    found |= test(leaf);
    return leaf;
  });
  return found;
}

Expr ScoreMatcher::scaled(Expr term, double factor) {
  return mapLeaves(b, term,
                   [&](Expr leaf) { return b.apply(Kind::Mul, leaf, b.real(factor, cx.f32)); });
}

/// Of a term's passage through a narrow type, keeps what matters to a mask: its constants may turn
/// infinite.
Expr ScoreMatcher::rounded(Expr term, Type type) {
  if (narrower(cx.f32, type) == cx.f32)
    return term;
  return mapLeaves(b, term, [&](Expr leaf) {
    const bool matters =
        leaf->isConstant() || std::isinf(roundTo(cx.bounds.of(leaf).magnitude(), type));
    return matters ? b.cast(b.cast(leaf, type), cx.f32) : leaf;
  });
}

static bool holdsSelect(Expr sum) {
  return isa<FloatType>(sum->type) && llvm::any_of(termsOf(stripCasts(sum)), [](Expr term) {
           return stripCasts(term)->is(Kind::Select);
         });
}

/// `e` in f32, with casts and constant factors pushed below its selects and sums.
Expr ScoreMatcher::asTerm(Expr e, unsigned levels) {
  return mapLeaves(b, e, [&](Expr leaf) {
    // Only masks gain by it, and `(1 - x) * lowest` must not become two terms that cancel.
    const bool hidesBranches =
        levels > 0 && !leaf->inputs().empty() && !leaf->operand(0)->type.isF64() &&
        (leaf->is(Kind::Cast) ? leaf->operand(0)->branches > 1 : holdsSelect(leaf->operand(0)));
    if (hidesBranches && leaf->is(Kind::Cast))
      return rounded(asTerm(leaf->operand(0), levels - 1), leaf->type);
    if (hidesBranches && leaf->is(Kind::Neg))
      return scaled(asTerm(leaf->operand(0), levels - 1), -1);
    if (hidesBranches && (leaf->is(Kind::Mul) || leaf->is(Kind::Div)) &&
        leaf->operand(1)->is(Kind::Real) && std::isnormal(leaf->operand(1)->real)) {
      const double factor = leaf->operand(1)->real;
      return rounded(
          scaled(asTerm(leaf->operand(0), levels - 1), leaf->is(Kind::Mul) ? factor : 1 / factor),
          leaf->type);
    }
    return b.cast(leaf, cx.f32);
  });
}

LogicalResult ScoreMatcher::openProduct(Expr product) {
  const SmallVector<Expr> extents = cx.analysis.reducedExtents(product);
  Expr term = nullptr;
  if (extents.size() <= Frame::kMaxLoops) {
    scores.depth = Frame::declare(b, extents, Frame::kDepthSlots);
    term = cx.analysis.reducedTerm(product, scores.depth);
  }
  if (term)
    term = stripCasts(peelScale(cx, term, scores.scale, &scores.runtimeScale));
  if (!term || !term->is(Kind::Mul) ||
      term->operand(0)->dependsOn(keyVars) == term->operand(1)->dependsOn(keyVars))
    return cx.miss("its input is a sum, but not of queries times keys");

  const unsigned k = term->operand(1)->dependsOn(keyVars);
  scores.key = peelScale(cx, term->operand(k), scores.scale, &scores.runtimeScale);
  scores.query = peelScale(cx, term->operand(1 - k), scores.scale, &scores.runtimeScale);
  scores.added = asTerm(cx.analysis.initialValue(product));
  return success();
}

/// Whether `tensor` is computed from `source`. Only the ops between the two are visited.
bool ScoreMatcher::isFedBy(Value tensor, Value source) {
  const unsigned first = cx.analysis.placeOf(source);
  llvm::SmallSetVector<Value, 8> inputs;
  inputs.insert(tensor);
  for (size_t next = 0; next < inputs.size(); ++next)
    if (Value input = inputs[next]; cx.analysis.placeOf(input) > first)
      input.getDefiningOp()->walk(
          [&](Operation *op) { inputs.insert(op->operand_begin(), op->operand_end()); });
  return tensor != source && inputs.contains(source);
}

void ScoreMatcher::multiply(double factor) {
  scores.scale *= factor;
  if (scores.cap)
    *scores.cap *= std::abs(factor);
  scores.added = scaled(scores.added, factor);
}

void ScoreMatcher::replaceUnless(Expr condition, Expr other) {
  scores.kept = b.all({scores.kept, condition});
  scores.added = b.select(condition, scores.added, asTerm(other));
}

LogicalResult ScoreMatcher::multiply(Kind kind, Expr factor) {
  if (factor->is(Kind::Real) && std::isnormal(factor->real)) {
    multiply(kind == Kind::Mul ? factor->real : 1 / factor->real);
    scores.added = rounded(scores.added, factor->type);
    return success();
  }
  if (Expr condition = kind == Kind::Mul ? asIndicator(b, factor) : nullptr) {
    if (sourceDropsNaN && std::isinf(cx.bounds.of(scores.added).magnitude()))
      return cx.miss(
          "a mask multiplies scores that may be infinite, and the NaN that this gives is "
          "then turned into zeros; select with the mask instead");
    replaceUnless(condition, b.real(0, cx.f32));
    return success();
  }
  if (scores.cap)
    return cx.miss("its scores are capped by a value that is not a constant");
  if (factor->dependsOn(keyVars) && factor->dependsOn(~scores.key->vars))
    return cx.miss(
        "its scores are multiplied by a value that varies by both query and key; if that "
        "is a mask, pass it as booleans");

  auto times = [&](Expr e) { return b.apply(kind, b.cast(e, cx.f32), b.cast(factor, cx.f32)); };
  Expr &target = !factor->vars                ? scores.runtimeScale
                 : factor->dependsOn(keyVars) ? scores.key
                                              : scores.query;
  target = times(target);
  // Minus infinity stays so, or else it leaves the source's row without a finite result.
  scores.added = mapLeaves(b, scores.added, [&](Expr leaf) {
    return leaf->isReal(0) || (leaf->isReal(-kInfinity) && !sourceDropsNaN) ? leaf : times(leaf);
  });
  return success();
}

/// Accounts for `e`, whose operand number `along` carries the scores.
LogicalResult ScoreMatcher::step(Expr e, unsigned along) {
  if (e->is(Kind::Select) && along != 0) {
    replaceUnless(along == 1 ? e->operand(0) : b.negate(e->operand(0)), e->operand(3 - along));
    return success();
  }
  switch (e->kind) {
  case Kind::Cast:
    scores.added = rounded(scores.added, e->type);
    return success();
  case Kind::Neg:
    multiply(-1);
    return success();
  case Kind::Add: {
    Expr term = asTerm(e->operand(1 - along));
    auto survives = [](Expr x) {
      return !x->is(Kind::Real) || (x->real != 0 && x->real > kSwallowingTerm);
    };
    auto swallowsOnlyThere = [](Expr x) {
      return x->is(Kind::Real) && x->real < kHidingTerm / 2 && x->real > kSwallowingTerm;
    };
    if (e->type == cx.f32 && scores.precision != cx.f32 && hasLeaf(term, survives)) {
      scores.swallowedBeforeWidening |= hasLeaf(scores.added, swallowsOnlyThere);
      scores.precision = cx.f32;
    }
    scores.added = b.apply(Kind::Add, scores.added, term);
    return success();
  }
  case Kind::Mul:
  case Kind::Div:
    if (e->is(Kind::Div) && along == 1)
      break;
    return multiply(e->kind, e->operand(1 - along));
  case Kind::Tanh:
    if (scores.cap || !scores.added->isReal(0) || !scores.kept->isTrue())
      return cx.miss(
          "its scores are capped after a mask, a bias or another cap; the kernels cap first");
    scores.cap = 1;
    return success();
  case Kind::Max: {
    // A floor this low is reached only where the added term has swallowed the score.
    Expr floor = b.cast(e->operand(1), cx.f32);
    if (along != 0 || !floor->is(Kind::Real) ||
        floor->real > (e->type.isF16() ? kLowestF16 : kSwallowingTerm))
      break;
    if (cx.bounds.of(scores.added).lo < floor->real)
      scores.added = b.apply(Kind::Max, scores.added, floor);
    return success();
  }
  default:
    break;
  }
  const std::string what =
      e->prototype ? "'" + e->prototype->getName().getStringRef().str() + "'" : "a function";
  return cx.miss("its scores pass through " + what + " that is not a scale, cap, bias or mask");
}

FailureOr<Scores> ScoreMatcher::match(const Weights &weights, Expr product) {
  scores.runtimeScale = b.real(1, cx.f32);
  scores.kept = b.boolean(true);
  scores.precision = cx.f32;
  sourceDropsNaN = weights.dropsNaN;
  if (failed(openProduct(product)))
    return failure();

  SmallVector<std::pair<Expr, unsigned>> path;
  for (Expr e = weights.logits; e != product; e = e->operand(path.back().second)) {
    auto carries = [&](Expr operand) { return contains(operand, product); };
    if (llvm::count_if(e->operands, carries) > 1 || (e->is(Kind::Select) && carries(e->operand(0))))
      return cx.miss(
          "its input uses the scores twice, as a clamp or a mask computed from them does");
    path.emplace_back(e, llvm::find_if(e->operands, carries) - e->operands.begin());
  }
  for (auto [e, along] : llvm::reverse(path)) {
    if (e->type.isF64())
      return cx.miss("it is computed in f64, and the kernels compute in f32");
    if (failed(step(e, along)))
      return failure();
    if (e->type != cx.f32 && !scores.added->isReal(0))
      scores.precision = e->type;
  }

  // Such a term could cancel a mask, after the mask has swallowed the score.
  if (findNode(scores.added,
               [&](Expr e) { return e->is(Kind::Load) && isFedBy(e->value, product->value); }))
    return cx.miss(
        "a term made from its scores is added to them that is not the maximum of each row");

  // In the source this factor comes after the maximum is taken off, so it cannot overflow a term.
  scores.scale *= weights.logitScale;
  if (scores.cap)
    *scores.cap *= weights.logitScale;
  scores.added = mapLeaves(b, scores.added, [&](Expr leaf) {
    Expr larger = b.apply(Kind::Mul, leaf, b.real(weights.logitScale, cx.f32));
    if (weights.logitScale <= 1 || cx.bounds.of(larger).lo > -kInfinity)
      return larger;
    return b.select(b.compare(arith::CmpFPredicate::OEQ, leaf, b.real(-kInfinity, cx.f32)), leaf,
                    b.apply(Kind::Max, larger, b.real(kLowestF32, cx.f32)));
  });
  replaceUnless(weights.gate, b.real(-kInfinity, cx.f32));
  if (!std::isnormal(static_cast<float>(scores.scale)) ||
      !std::isnormal(static_cast<float>(scores.cap.value_or(1))))
    return cx.miss("its scale or cap is beyond the range of f32");
  if (scores.runtimeScale->isReal(1))
    scores.runtimeScale = nullptr;
  return scores;
}

FailureOr<Scores> matchScores(MatchContext &cx, const Weights &weights, ArrayRef<Expr> keys) {
  const VarSet keyVars = varsOf(keys);
  SmallVector<Expr> products;
  walk(weights.logits, [&](Expr e) {
    if (e->dependsOn(keyVars) && isReduction(e, Combiner::Sum))
      products.push_back(e);
    return e->dependsOn(keyVars) && !e->is(Kind::Load);
  });
  if (products.empty())
    return cx.miss("no product of queries and keys leads to it through element-wise ops, within " +
                   Twine(ElementAnalysis::kMaxDepth) + " of them");

  // A bias may hold products too. The scores are the one whose keys most queries share.
  std::optional<Scores> best;
  std::string firstReason;
  auto sharing = [](const Scores &s) { return llvm::popcount(s.query->vars & ~s.key->vars); };
  for (Expr product : ArrayRef(products).take_front(8)) {
    const FailureOr<Scores> scores = ScoreMatcher(cx, keyVars).match(weights, product);
    if (failed(scores) && firstReason.empty())
      firstReason = cx.reason;
    if (succeeded(scores) && (!best || sharing(*scores) > sharing(*best)))
      best = *scores;
  }
  if (!best)
    return cx.miss(firstReason);
  return *best;
}

} // namespace mlir::flash
