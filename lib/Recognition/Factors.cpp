// Takes products and sums apart.
#include "Match.h"

namespace mlir::flash {

Expr asIndicator(ExprBuilder &b, Expr e) {
  if (!e->is(Kind::Select))
    return nullptr;
  if (e->ifTrue()->isReal(1) && e->ifFalse()->isReal(0))
    return e->condition();
  return e->ifTrue()->isReal(0) && e->ifFalse()->isReal(1) ? b.negate(e->condition()) : nullptr;
}

Factors::Factors(ExprBuilder &b, Expr e, function_ref<bool(Expr)> opens) : narrowest(e->type) {
  auto addGates = [&](Expr condition, Expr selected) {
    for (Expr part : conjunctsOf(condition))
      gates.push_back({part, selected});
  };
  SmallVector<std::pair<Expr, bool>> pending{{e, false}};
  for (unsigned opened = 0; !pending.empty(); ++opened) {
    const auto [next, divides] = pending.pop_back_val();
    const bool open = opened < 2 * kMaxBranches && opens(next);
    if (open)
      narrowest = narrower(narrowest, next->type);

    if (Expr gate = divides ? nullptr : asIndicator(b, next)) {
      addGates(gate, /*selected=*/nullptr);
    } else if (open && next->is(Kind::Cast)) {
      pending.emplace_back(next->input(), divides);
    } else if (open && (next->is(Kind::Mul) || next->is(Kind::Div))) {
      pending.emplace_back(next->rhs(), divides != next->is(Kind::Div));
      pending.emplace_back(next->lhs(), divides);
    } else if (open && !divides && next->is(Kind::Select) &&
               (next->ifTrue()->isReal(0) || next->ifFalse()->isReal(0))) {
      const bool truth = next->ifFalse()->isReal(0);
      addGates(truth ? next->condition() : b.negate(next->condition()), next->arm(truth));
      pending.emplace_back(next->arm(truth), false);
    } else if (!next->isReal(1)) {
      (divides ? below : above).push_back(next);
    }
  }
}

SmallVector<Expr> termsOf(Expr e) {
  SmallVector<Expr> terms, pending{e};
  while (!pending.empty()) {
    Expr next = pending.pop_back_val();
    if (next->is(Kind::Add) && terms.size() + pending.size() < kMaxBranches)
      pending.append({next->rhs(), next->lhs()});
    else if (!next->isReal(0))
      terms.push_back(next);
  }
  return terms;
}

Expr mapLeaves(ExprBuilder &b, Expr term, function_ref<Expr(Expr)> map) {
  auto in = [&](Expr part) { return mapLeaves(b, part, map); };
  if (term->branches <= kMaxBranches && term->is(Kind::Add))
    return b.apply(Kind::Add, in(term->lhs()), in(term->rhs()));
  if (term->branches <= kMaxBranches && term->is(Kind::Select))
    return b.select(term->condition(), in(term->ifTrue()), in(term->ifFalse()));
  return map(term);
}

} // namespace mlir::flash
