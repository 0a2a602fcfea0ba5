// Finds the product of queries and keys in the logits, and follows it out to the softmax. Whatever
// is done to it on the way becomes part of the scale, the cap, or one added term.
#include "Match.h"

#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>

namespace mlir::flash {

Expr peelScale(MatchContext &cx, Expr e, double &scale, Expr *runtimeScale) {
  ExprBuilder &b = cx.b;
  if (e->is(Kind::Cast)) {
    double innerScale = 1;
    Expr innerRuntime = runtimeScale ? *runtimeScale : nullptr;
    Expr inner = peelScale(cx, e->input(), innerScale, runtimeScale ? &innerRuntime : nullptr);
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
  const unsigned k = e->is(Kind::Div) || e->lhs()->vars ? 1 : 0;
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
  ScoreMatcher(MatchContext &cx, const Weights &weights, ArrayRef<Expr> keys)
      : cx(cx), b(cx.b), weights(weights), keys(keys), keyVars(varsOf(keys)) {}

  FailureOr<Scores> match(Expr product);

private:
  LogicalResult follow(Expr product, Expr logits, Expr knownQuery = nullptr);
  LogicalResult openProduct(Expr product, Expr knownQuery);
  LogicalResult openPieces(Expr load, tensor::ConcatOp concat);
  bool isFedBy(Value tensor, Value source);
  LogicalResult step(Expr e, unsigned along);
  void add(Expr term, Type type);
  LogicalResult multiply(Kind kind, Expr factor);
  void multiply(double factor);
  void noteFactor(std::optional<double> factor);
  void replaceUnless(Expr condition, Expr other);
  void applyLogitScale();

  bool hasLeaf(Expr term, function_ref<bool(Expr)> test);
  Expr scaled(Expr term, double factor);
  Expr rounded(Expr term, Type type);
  Expr overflowed(Expr term, Type type);
  Expr asTerm(Expr e, unsigned levels = 3);

  MatchContext &cx;
  ExprBuilder &b;
  const Weights &weights;
  ArrayRef<Expr> keys;
  VarSet keyVars;
  Scores scores;
  SmallVector<Value> products;
  bool roundedMask = false; ///< A finite mask that does not swallow was added in 16 bits.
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

/// A term after the source has cast it to a type, with that cast moved to its leaves.
Expr ScoreMatcher::rounded(Expr term, Type type) {
  if (narrower(cx.f32, type) == cx.f32)
    return term;
  return mapLeaves(b, term, [&](Expr leaf) { return b.cast(b.cast(leaf, type), cx.f32); });
}

/// A term after the source has cast its sum with the score. Of that, this keeps what matters to a
/// mask: its constants are rounded, and what is beyond the type's range turns infinite.
Expr ScoreMatcher::overflowed(Expr term, Type type) {
  return mapLeaves(b, term, [&](Expr leaf) {
    const bool matters =
        leaf->isConstant() || std::isinf(roundTo(cx.bounds.of(leaf).magnitude(), type));
    return matters ? rounded(leaf, type) : leaf;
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
    Expr inner = leaf->inputs().empty() ? nullptr : leaf->operand(0);
    if (levels == 0 || !inner || inner->type.isF64())
      return b.cast(leaf, cx.f32);
    if (leaf->is(Kind::Cast) && inner->branches > 1) {
      // The rounding of a sum is not that of its terms, unless all but one are masks.
      const bool narrows = narrower(inner->type, leaf->type) != inner->type;
      if (!narrows || llvm::count_if(termsOf(inner), [](Expr t) { return !t->isChoice; }) <= 1)
        return rounded(asTerm(inner, levels - 1), leaf->type);
    }
    if (leaf->is(Kind::Neg) && holdsSelect(inner))
      return scaled(asTerm(inner, levels - 1), -1);
    if ((leaf->is(Kind::Mul) || leaf->is(Kind::Div)) && holdsSelect(inner) &&
        leaf->rhs()->is(Kind::Real) && std::isnormal(leaf->rhs()->real)) {
      const double factor = leaf->is(Kind::Mul) ? leaf->rhs()->real : 1 / leaf->rhs()->real;
      return rounded(scaled(asTerm(inner, levels - 1), factor), leaf->type);
    }
    return b.cast(leaf, cx.f32);
  });
}

/// The keys are the factor that varies by key. A single key does not, but then the query is known.
LogicalResult ScoreMatcher::openProduct(Expr product, Expr knownQuery) {
  const SmallVector<Expr> extents = cx.analysis.reducedExtents(product);
  Expr term = nullptr;
  if (extents.size() <= Frame::kMaxLoops) {
    scores.depth = Frame::declare(b, extents, Frame::kDepthSlots);
    term = cx.analysis.reducedTerm(product, scores.depth);
  }
  if (term)
    term = stripCasts(peelScale(cx, term, scores.scale, &scores.runtimeScale));
  if (term && term->is(Kind::Mul)) {
    scores.query = peelScale(cx, term->lhs(), scores.scale, &scores.runtimeScale);
    scores.key = peelScale(cx, term->rhs(), scores.scale, &scores.runtimeScale);
    if (scores.query->dependsOn(keyVars) || (knownQuery && contains(knownQuery, scores.key)))
      std::swap(scores.query, scores.key);
  }
  if (!scores.query || scores.query->dependsOn(keyVars) ||
      (!knownQuery && !scores.key->dependsOn(keyVars)))
    return cx.miss("its input is a sum, but not of queries times keys");
  scores.added = asTerm(cx.analysis.initialValue(product));
  return success();
}

/// `concat(q . k1 + a1, q . k2 + a2)` is `q . concat(k1, k2) + concat(a1, a2)`.
LogicalResult ScoreMatcher::openPieces(Expr load, tensor::ConcatOp concat) {
  const unsigned axis = concat.getDim();
  auto axisOf = [&](Value input) {
    return Frame::declare(b, cx.analysis.extent(input, axis), Frame::kKeySlots);
  };
  auto matchPiece = [&](Value input, Expr knownQuery) -> FailureOr<Scores> {
    const Axis own = axisOf(input);
    SmallVector<Expr> indices(load->operands);
    indices[axis] = indexOf(b, own);
    Expr logits = cx.analysis.element(input, indices);
    Expr product = findNode(logits, [](Expr e) { return isReduction(e, Combiner::Sum); });
    if (!product)
      return cx.miss("its input is concatenated from pieces that are not all queries times keys");
    ScoreMatcher piece(cx, weights, own);
    if (failed(piece.follow(product, logits, knownQuery)))
      return failure();
    products.push_back(product->value);
    roundedMask |= piece.roundedMask;
    return piece.scores;
  };

  const auto longer =
      llvm::find_if(concat.getInputs(), [&](Value v) { return !axisOf(v).empty(); });
  const FailureOr<Scores> first =
      matchPiece(longer == concat.getInputs().end() ? concat.getInputs()[0] : *longer, nullptr);
  if (failed(first))
    return failure();
  scores = *first;
  SmallVector<Pieces::Piece> pieces;
  SmallVector<Expr> kept, added;
  for (Value input : concat.getInputs()) {
    const FailureOr<Scores> piece = matchPiece(input, first->query);
    if (failed(piece))
      return failure();
    auto common = [](const Scores &s) {
      return std::tie(s.query, s.depth, s.scale, s.runtimeScale, s.cap);
    };
    if (common(*piece) != common(*first) || !piece->turned->isFalse() || piece->logitOfNaN ||
        piece->floor)
      return cx.miss("its input is concatenated from products that differ in query, scale or cap");
    pieces.push_back({axisOf(input), piece->key});
    kept.push_back(piece->kept);
    added.push_back(piece->added);
    scores.precision = narrower(scores.precision, piece->precision);
    scores.roundsEarly |= piece->roundsEarly;
    scores.roundsBias |= piece->roundsBias;
  }
  scores.keyPieces = Pieces(cx, pieces, keys);
  scores.key = scores.keyPieces.standIn;
  scores.kept = scores.keyPieces.join(b, kept, keys[0]);
  scores.added = scores.keyPieces.join(b, added, keys[0]);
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

/// Only a power of two moves rounded numbers onto rounded numbers.
void ScoreMatcher::noteFactor(std::optional<double> factor) {
  const double exponent = std::log2(std::abs(factor.value_or(NAN)));
  scores.roundsEarly |= roundedMask && !(std::abs(exponent - std::round(exponent)) < 1e-6);
}

void ScoreMatcher::multiply(double factor) {
  noteFactor(factor);
  scores.scale *= factor;
  if (scores.cap)
    *scores.cap *= std::abs(factor);
  scores.added = scaled(scores.added, factor);
}

void ScoreMatcher::replaceUnless(Expr condition, Expr other) {
  scores.kept = b.all({scores.kept, condition});
  scores.turned = b.all({scores.turned, condition});
  scores.added = b.select(condition, scores.added, asTerm(other));
}

/// How far apart the numbers of a float type are around `x`.
static double spacing(double x, Type type) {
  return std::ldexp(1, std::ilogb(x) + 1 -
                           static_cast<int>(cast<FloatType>(type).getFPMantissaWidth()));
}

void ScoreMatcher::add(Expr term, Type type) {
  auto roundsCoarsely = [&](Expr x) {
    return x->is(Kind::Real) && hides(x->real) && !swallows(x->real) &&
           spacing(x->real, type) > 0x1p-6;
  };
  const bool hasBias = hasLeaf(term, [](Expr x) { return !x->isConstant(); });
  const bool joinsTerms =
      termsOf(term).size() > 1 && (type != cx.f32 || hasLeaf(term, roundsCoarsely));
  scores.roundsBias |= hasBias && (joinsTerms || hasLeaf(scores.added, roundsCoarsely));

  auto survives = [](Expr x) { return !x->is(Kind::Real) || (x->real != 0 && !swallows(x->real)); };
  auto isWeakMask = [](Expr x) {
    return x->is(Kind::Real) && x->real <= flashrt::roundedScore && !swallows(x->real);
  };
  if (type != cx.f32) {
    roundedMask |= findNode(term, isWeakMask) != nullptr;
  } else if (scores.precision != cx.f32 && hasLeaf(term, survives)) {
    scores.roundsEarly |= roundedMask;
    scores.precision = cx.f32;
  }
  scores.added = b.apply(Kind::Add, scores.added, term);
}

LogicalResult ScoreMatcher::multiply(Kind kind, Expr factor) {
  if (factor->is(Kind::Real) && std::isnormal(factor->real)) {
    multiply(kind == Kind::Mul ? factor->real : 1 / factor->real);
    scores.added = overflowed(scores.added, factor->type);
    return success();
  }
  if (Expr condition = kind == Kind::Mul ? asIndicator(b, factor) : nullptr) {
    if (weights.zeroesNaNRows && std::isinf(cx.bounds.of(scores.added).magnitude()))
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

  noteFactor(std::nullopt);
  auto times = [&](Expr e) { return b.apply(kind, b.cast(e, cx.f32), b.cast(factor, cx.f32)); };
  Expr &target = !factor->vars                ? scores.runtimeScale
                 : factor->dependsOn(keyVars) ? scores.key
                                              : scores.query;
  target = times(target);

  // Minus infinity stays a mask, and where the factor is negative the row is made NaN afterwards.
  Expr minusInfinity = b.real(-kInfinity, cx.f32);
  auto staysMask = [&](Expr leaf) { return leaf == minusInfinity && !weights.zeroesNaNRows; };
  if (cx.bounds.of(factor).lo < 0 && hasLeaf(scores.added, staysMask)) {
    using enum arith::CmpFPredicate;
    Expr masks = mapLeaves(b, scores.added,
                           [&](Expr leaf) { return staysMask(leaf) ? leaf : b.real(0, cx.f32); });
    Expr turns = b.all(
        {b.compare(ULT, factor, b.real(0, factor->type)), b.compare(OEQ, masks, minusInfinity)});
    scores.turned = b.select(scores.turned, b.negate(turns), turns);
  }
  scores.added = mapLeaves(b, scores.added, [&](Expr leaf) {
    return leaf->isReal(0) || staysMask(leaf) ? leaf : times(leaf);
  });
  return success();
}

/// Accounts for `e`, whose operand number `along` carries the scores.
LogicalResult ScoreMatcher::step(Expr e, unsigned along) {
  if ((scores.logitOfNaN || scores.floor) && !e->is(Kind::Cast))
    return cx.miss("its scores are changed after a floor");
  switch (e->kind) {
  case Kind::Select: {
    const bool truth = e->operand(along) == e->ifTrue();
    replaceUnless(truth ? e->condition() : b.negate(e->condition()), e->arm(!truth));
    return success();
  }
  case Kind::Cast:
    scores.added = overflowed(scores.added, e->type);
    return success();
  case Kind::Neg:
    multiply(-1);
    return success();
  case Kind::Add:
    add(asTerm(e->operand(1 - along)), e->type);
    return success();
  case Kind::Mul:
  case Kind::Div:
    if (e->is(Kind::Div) && along == 1)
      break;
    return multiply(e->kind, e->operand(1 - along));
  case Kind::Tanh:
    if (scores.cap || !scores.added->isReal(0) || !scores.kept->isTrue())
      return cx.miss("its scores are capped after a mask, a bias or another cap");
    scores.cap = 1;
    return success();
  case Kind::Max:
  case Kind::MaxNum: {
    Expr floor = b.cast(e->rhs(), cx.f32);
    if (along != 0 || !floor->is(Kind::Real) || !hides(floor->real))
      break;
    if (!swallows(floor->real)) {
      if (e->is(Kind::MaxNum) || spacing(floor->real, e->type) < kDecisiveLead ||
          weights.logitScale != 1 || !weights.gate->isTrue())
        break;
      scores.floor = floor->real;
      return success();
    }
    // A floor this low is reached only where the added term has swallowed the score.
    if (!scores.added->isChoice || cx.bounds.of(scores.added).lo < floor->real)
      scores.added = b.apply(e->kind, scores.added, floor);
    if (e->is(Kind::MaxNum))
      scores.logitOfNaN = floor->real;
    return success();
  }
  default:
    break;
  }
  const std::string what =
      e->prototype ? "'" + e->prototype->getName().getStringRef().str() + "'" : "a function";
  return cx.miss("its scores pass through " + what + " that is not a scale, cap, bias or mask");
}

/// The concatenation that `e` reads along the keys, or null.
static tensor::ConcatOp concatAlong(Expr e, ArrayRef<Expr> keys) {
  auto concat = e->is(Kind::Load) ? e->value.getDefiningOp<tensor::ConcatOp>() : nullptr;
  return concat && ArrayRef(e->operands[concat.getDim()]) == keys ? concat : nullptr;
}

/// Opens the product, and accounts for each step from there out to `logits`.
LogicalResult ScoreMatcher::follow(Expr product, Expr logits, Expr knownQuery) {
  scores.runtimeScale = b.real(1, cx.f32);
  scores.kept = b.boolean(true);
  scores.turned = b.boolean(false);
  scores.precision = cx.f32;
  products.push_back(product->value);
  tensor::ConcatOp concat = concatAlong(product, keys);
  if (failed(concat ? openPieces(product, concat) : openProduct(product, knownQuery)))
    return failure();
  if (cx.seeksFunction && (concat || knownQuery))
    return cx.miss("the scores are concatenated from pieces");
  if (cx.seeksFunction)
    return openScoreFunction(cx, weights, product, scores);

  SmallVector<std::pair<Expr, unsigned>> path;
  for (Expr e = logits; e != product; e = e->operand(path.back().second)) {
    auto carries = [&](Expr operand) { return contains(operand, product); };
    if (llvm::count_if(e->operands, carries) > 1 ||
        (e->is(Kind::Select) && carries(e->condition())))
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
  return success();
}

/// In the source this factor comes after the maximum is taken off, so it cannot overflow a term.
void ScoreMatcher::applyLogitScale() {
  const double factor = weights.logitScale;
  noteFactor(factor);
  if (!scores.argument)
    scores.scale *= factor;
  if (scores.cap)
    *scores.cap *= factor;
  auto scale = [&](Expr leaf) {
    Expr larger = b.apply(Kind::Mul, leaf, b.real(factor, cx.f32));
    if (factor <= 1 || cx.bounds.of(larger).lo > -kInfinity)
      return larger;
    return b.select(b.compare(arith::CmpFPredicate::OEQ, leaf, b.real(-kInfinity, cx.f32)), leaf,
                    b.apply(Kind::Max, larger, b.real(flashrt::lowestF32, cx.f32)));
  };
  scores.added = mapLeaves(b, scores.added, scale);
  if (scores.logitOfNaN)
    scores.logitOfNaN = scale(b.real(*scores.logitOfNaN, cx.f32))->real;
}

FailureOr<Scores> ScoreMatcher::match(Expr product) {
  if (failed(follow(product, weights.logits)))
    return failure();

  // Such a term could cancel a mask, after the mask has swallowed the score.
  if (findNode(scores.added, [&](Expr e) {
        return e->is(Kind::Load) && e != scores.argument &&
               llvm::any_of(products, [&](Value source) {
                 return (scores.argument && e->value == source) || isFedBy(e->value, source);
               });
      }))
    return cx.miss(
        "a term made from its scores is added to them that is not the maximum of each row");

  applyLogitScale();
  replaceUnless(weights.gate, b.real(-kInfinity, cx.f32));
  if (!std::isnormal(static_cast<float>(scores.scale)) ||
      !std::isnormal(static_cast<float>(scores.cap.value_or(1))))
    return cx.miss("its scale or cap is beyond the range of f32");
  if (scores.runtimeScale->isReal(1))
    scores.runtimeScale = nullptr;
  return scores;
}

static bool isProduct(Expr e, VarSet keyVars) {
  return e->dependsOn(keyVars) && isReduction(e, Combiner::Sum);
}

/// An op that the analysis cannot look into, and that takes products to logits of the same shape.
static Operation *findOpaqueStep(MatchContext &cx, Expr logits, VarSet keyVars) {
  Expr load = findNode(logits, [&](Expr e) {
    Operation *op = e->is(Kind::Load) ? e->value.getDefiningOp() : nullptr;
    // An element-wise op hides its operands only by being past the analysis's limits.
    if (auto structured = dyn_cast_or_null<linalg::LinalgOp>(op);
        !op || (structured && linalg::isElementwise(structured)))
      return false;
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return isa<RankedTensorType>(operand.getType()) &&
             cx.analysis.extents(operand) == cx.analysis.extents(e->value) &&
             findNode(cx.analysis.element(operand, e->operands),
                      [&](Expr part) { return isProduct(part, keyVars); });
    });
  });
  return load ? load->value.getDefiningOp() : nullptr;
}

FailureOr<Scores> matchScores(MatchContext &cx, const Weights &weights, ArrayRef<Expr> keys) {
  const VarSet keyVars = varsOf(keys);
  SmallVector<Expr> products, concatenations;
  walk(weights.logits, [&](Expr e) {
    if (isProduct(e, keyVars))
      products.push_back(e);
    else if (concatAlong(e, keys))
      concatenations.push_back(e);
    return e->dependsOn(keyVars) && !e->is(Kind::Load);
  });
  if (products.empty())
    products = concatenations;
  if (products.empty()) {
    if (Operation *op = findOpaqueStep(cx, weights.logits, keyVars))
      return cx.miss("its scores pass through '" + op->getName().getStringRef() +
                     "' that is not known to work element by element");
    return cx.dismiss(
        "no product of queries and keys leads to it through element-wise ops, within " +
        Twine(ElementAnalysis::kMaxDepth) + " of them");
  }

  // A bias may hold products too. The scores are the one whose keys most queries share.
  std::optional<Scores> best;
  std::string firstReason;
  auto sharing = [](const Scores &s) { return llvm::popcount(s.query->vars & ~s.key->vars); };
  for (Expr product : ArrayRef(products).take_front(8)) {
    const FailureOr<Scores> scores = ScoreMatcher(cx, weights, keys).match(product);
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
