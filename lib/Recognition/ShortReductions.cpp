// To the analysis, a reduction is a tensor to read. Where a mask or a bias holds a short one for
// each query and key, its terms are spelled out, so that a function can compute it instead:
//
//   ((x[i] - x[j]) ** 2).sum(-1)   ==>   (x[i, 0] - x[j, 0])^2 + (x[i, 1] - x[j, 1])^2
//
// The same takes apart a small network on the distance, or a search among a few boundaries.
#include "Match.h"

namespace mlir::flash {

/// In one formula. A network has one for each hidden unit.
constexpr int64_t kMaxReductions = 128;

/// A reduction that reads more numbers of the two tokens is work for a matrix product.
constexpr int64_t kMaxTokenReads = 16;

namespace {

struct Unroller {
  Expr unrollAll(Expr e);
  Expr unroll(Expr reduction);

  MatchContext &cx;
  const Roles &roles;
  Expr argument;
  DenseMap<Expr, Expr> unrolled{0};
  int64_t reductions = 0;
};

} // namespace

Expr Unroller::unrollAll(Expr e) {
  walk(e, [&](Expr part) {
    if (part == argument || !roles.isPairwise(part) || unrolled.contains(part))
      return false;
    if (Expr terms = unroll(part))
      unrolled[part] = terms;
    return true;
  });
  return cx.b.substitute(e, unrolled);
}

/// Null unless it is a reduction, and a short one.
Expr Unroller::unroll(Expr reduction) {
  // Three equal terms share the gradient of their maximum evenly, which two steps would not do.
  const bool keepsGradient = !cx.keepsGradients || !isa<FloatType>(reduction->type) ||
                             isReduction(reduction, Combiner::Sum);
  Expr terms = keepsGradient && reductions < kMaxReductions
                   ? cx.analysis.unroll(reduction, kMaxTerms)
                   : nullptr;
  if (!terms)
    return nullptr;
  ++reductions;
  terms = unrollAll(terms);

  const VarSet tokens = varsOf(roles.queries) | varsOf(roles.keys);
  int64_t reads = 0;
  walk(terms, [&](Expr part) {
    reads += part->is(Kind::Load) && part->dependsOn(tokens);
    return true;
  });
  return reads <= kMaxTokenReads && !readsMatrix(roles, terms) ? terms : nullptr;
}

Expr unrollShortReductions(MatchContext &cx, const Roles &roles, Expr e, Expr argument) {
  Expr whole = Unroller{cx, roles, argument}.unrollAll(e);
  return whole != e && whyNoFunction(cx.b, roles, whole).empty() ? whole : e;
}

} // namespace mlir::flash
