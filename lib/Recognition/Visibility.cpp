// Sorts the conjuncts of a condition into the kinds of mask that the kernels know. What fits none
// becomes a mask function or a boolean mask, which never costs the fusion.
#include "Match.h"

#include <set>

namespace mlir::flash {
namespace {

constexpr int64_t kMaxThreshold = int64_t(1) << 40;

/// The keys with `base + lo <= key - query <= base + hi`.
struct Band {
  Expr base;
  std::optional<int64_t> lo, hi;
};

} // namespace

/// Succeeds if the condition compares `key - query` with thresholds that lie at constant distances
/// from each other, and holds on one interval. It is constant between thresholds, so one sample
/// from each stretch decides that, whatever the lengths.
static std::optional<Band> asBand(ExprBuilder &b, const Roles &roles, Expr condition) {
  struct Test {
    Expr node;
    bool holdsAbove;
    int64_t threshold; ///< The least distance that counts as above.
  };
  SmallVector<Test> tests;
  Band band{nullptr};
  Expr distance = b.sub(indexOf(b, roles.keys), indexOf(b, roles.queries));
  auto addTest = [&](Expr e) {
    const int64_t sign = Polynomial(e->input()).coefficientOf(roles.keys.back());
    Expr rest = b.sub(e->input(), b.mul(distance, sign));
    if ((sign != 1 && sign != -1) || rest->dependsOn(~varsOf(roles.batch)))
      return false;
    Expr threshold = sign > 0 ? b.mul(rest, -1) : b.add(rest, 1);
    const int64_t constant = Polynomial(threshold).constant;
    Expr base = b.sub(threshold, b.integer(constant));
    if (!band.base)
      band.base = base;
    tests.push_back({e, sign > 0, constant});
    return base == band.base && constant > -kMaxThreshold && constant < kMaxThreshold;
  };
  bool understood = true;
  walk(condition, [&](Expr e) {
    const bool connects = e->is(Kind::And) || e->is(Kind::Or);
    understood &= connects || (e->is(Kind::NonNegative) && addTest(e));
    return connects;
  });
  if (!understood || tests.empty() || tests.size() > kMaxBranches)
    return std::nullopt;

  auto holdsAt = [&](int64_t sample) {
    DenseMap<Expr, Expr> truths;
    for (const Test &test : tests)
      truths[test.node] = b.boolean((sample >= test.threshold) == test.holdsAbove);
    return b.substitute(condition, truths)->isTrue();
  };
  std::set<int64_t> thresholds;
  for (const Test &test : tests)
    thresholds.insert(test.threshold);
  bool inside = holdsAt(*thresholds.begin() - 1), everInside = inside;
  for (int64_t threshold : thresholds) {
    if (holdsAt(threshold) == inside)
      continue;
    inside = !inside;
    if (inside && std::exchange(everInside, true))
      return std::nullopt;
    (inside ? band.lo : band.hi) = inside ? threshold : threshold - 1;
  }
  return everInside ? std::optional(band) : std::nullopt;
}

/// Narrows `band` to `other`, if both have one base and they overlap.
static bool intersect(std::optional<Band> &band, Band other) {
  if (band) {
    other.lo = std::max(band->lo, other.lo);
    other.hi = band->hi && other.hi ? std::min(band->hi, other.hi) : std::max(band->hi, other.hi);
    if (band->base != other.base || (other.lo && other.hi && *other.lo > *other.hi))
      return false;
  }
  band = other;
  return true;
}

/// Puts the query's position inside the band: at its end if that makes it causal, and where an
/// alignment needs no operand.
static void placeBand(ExprBuilder &b, const Roles &roles, const Band &band, Visibility &result) {
  SmallVector<int64_t> aligned;
  for (Expr offset : {b.integer(0), bottomRightOffset(b, roles)})
    if (Expr at = b.sub(offset, band.base); at->is(Kind::Integer))
      aligned.push_back(at->integer());
  llvm::erase_if(
      aligned, [&](int64_t at) { return at < band.lo.value_or(at) || at > band.hi.value_or(at); });

  const int64_t edge = band.hi.value_or(band.lo.value_or(0));
  const int64_t at = aligned.empty() || llvm::is_contained(aligned, edge) ? edge : aligned[0];
  result.offset = b.add(band.base, at);
  if (band.lo)
    result.left = at - *band.lo;
  if (band.hi)
    result.right = *band.hi - at;
}

static bool provesKeyInEveryRow(ExprBuilder &b, const Roles &roles, const Visibility &v) {
  if (v.queryValid || v.keyValid || v.mask)
    return false;
  Expr slack = bottomRightOffset(b, roles), offset = v.offset ? v.offset : b.integer(0);
  if (!v.querySegments)
    return (!v.right || b.isNonNegative(b.add(offset, *v.right))) &&
           (!v.left || b.isNonNegative(b.sub(slack, b.add(offset, -*v.left))));

  // A query sees the key at its own position if both take their segment from there.
  return roles.keys.size() == 1 && b.isNonNegative(offset) &&
         b.isNonNegative(b.sub(slack, offset)) &&
         b.substitute(v.keySegments, roles.keys[0], b.add(indexOf(b, roles.queries), offset)) ==
             v.querySegments;
}

bool alwaysHolds(ExprBuilder &b, const Roles &roles, Expr condition) {
  const std::optional<Band> band = asBand(b, roles, condition);
  return condition->isTrue() || (band && !band->lo && !band->hi);
}

/// The tests of single tokens that a condition on pairs implies, as `m[i] * m[j] != 0` does
/// `m[j] != 0`. They are padding, although the condition itself must stay.
static SmallVector<Expr> findImpliedFlags(ExprBuilder &b, const Roles &roles, Expr condition) {
  SmallVector<Expr> flags, implied;
  walk(condition, [&](Expr e) {
    const auto isPerToken = [&](const Axis &side) {
      return e->dependsOn(varsOf(side)) && !e->dependsOn(~varsOf(flatten({roles.batch, side})));
    };
    if (e->is(Kind::Load) && !e->type.isInteger(1) &&
        (isPerToken(roles.queries) || isPerToken(roles.keys)))
      flags.push_back(e);
    return !e->is(Kind::Load);
  });
  for (Expr flag : ArrayRef(flags).take_front(kMaxBranches)) {
    const bool isInteger = flag->type.isIndex();
    Expr zero = isInteger ? b.integer(0) : b.real(0, flag->type);
    DenseMap<Expr, Expr> atPadding{{flag, zero}};
    // A NaN that comes only of multiplying a hidden number by zero may vanish.
    walk(condition, [&](Expr e) {
      if (e->is(Kind::Mul) && (stripCasts(e->lhs()) == flag || stripCasts(e->rhs()) == flag))
        atPadding[e] = b.real(0, e->type);
      return true;
    });
    if (b.substitute(condition, atPadding)->isFalse())
      implied.push_back(isInteger ? b.negate(b.equal(flag, zero))
                                  : b.compare(arith::CmpFPredicate::UNE, flag, zero));
  }
  return implied;
}

Visibility classifyVisibility(MatchContext &cx, const Roles &roles, Expr visible) {
  ExprBuilder &b = cx.b;
  auto isPerQuery = [&](Expr e) {
    return !e->dependsOn(~varsOf(flatten({roles.batch, roles.queries})));
  };
  auto isPerKey = [&](Expr e) {
    return !e->dependsOn(~varsOf(flatten({roles.batch, roles.keys})));
  };
  auto require = [&](Expr &all, Expr condition) {
    all = all ? b.all({all, condition}) : condition;
  };

  Visibility result;
  std::optional<Band> band;
  for (Expr condition : conjunctsOf(visible)) {
    if (isPerKey(condition) || isPerQuery(condition)) {
      require(isPerKey(condition) ? result.keyValid : result.queryValid, condition);
      continue;
    }
    if (condition->is(Kind::Equal) && !result.querySegments) {
      const unsigned k = isPerKey(condition->rhs());
      if (isPerKey(condition->operand(k)) && isPerQuery(condition->operand(1 - k))) {
        result.keySegments = condition->operand(k);
        result.querySegments = condition->operand(1 - k);
        continue;
      }
    }
    const std::optional<Band> other = asBand(b, roles, condition);
    if (other && intersect(band, *other))
      continue;
    require(result.mask, condition);
    for (Expr flag : findImpliedFlags(b, roles, condition))
      require(isPerKey(flag) ? result.keyValid : result.queryValid, flag);
  }
  if (band && (band->lo || band->hi))
    placeBand(b, roles, *band, result);
  result.everyRowSeesAKey = provesKeyInEveryRow(b, roles, result);
  return result;
}

} // namespace mlir::flash
