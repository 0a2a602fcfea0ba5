// Takes products and sums apart.
#include "Match.h"

namespace mlir::flash {

Expr asIndicator(ExprBuilder &b, Expr e) {
  if (!e->is(Kind::Select))
    return nullptr;
  if (e->operand(1)->isReal(1) && e->operand(2)->isReal(0))
    return e->operand(0);
  return e->operand(1)->isReal(0) && e->operand(2)->isReal(1) ? b.negate(e->operand(0)) : nullptr;
}

Factors::Factors(ExprBuilder &b, Expr e, function_ref<bool(Expr)> opens) : narrowest(e->type) {
  SmallVector<std::pair<Expr, bool>> pending{{e, false}};
  for (unsigned opened = 0; !pending.empty(); ++opened) {
    const auto [next, divides] = pending.pop_back_val();
    const bool open = opened < 2 * kMaxBranches && opens(next);
    if (open)
      narrowest = narrower(narrowest, next->type);

    if (Expr gate = divides ? nullptr : asIndicator(b, next)) {
      gates.append(conjunctsOf(gate));
    } else if (open && next->is(Kind::Cast)) {
      pending.emplace_back(next->operand(0), divides);
    } else if (open && (next->is(Kind::Mul) || next->is(Kind::Div))) {
      pending.emplace_back(next->operand(1), divides != next->is(Kind::Div));
      pending.emplace_back(next->operand(0), divides);
    } else if (open && !divides && next->is(Kind::Select) &&
               (next->operand(1)->isReal(0) || next->operand(2)->isReal(0))) {
      const bool keepsFirst = next->operand(2)->isReal(0);
      gates.append(conjunctsOf(keepsFirst ? next->operand(0) : b.negate(next->operand(0))));
      pending.emplace_back(next->operand(keepsFirst ? 1 : 2), false);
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
      pending.append({next->operand(1), next->operand(0)});
    else if (!next->isReal(0))
      terms.push_back(next);
  }
  return terms;
}

Expr mapLeaves(ExprBuilder &b, Expr term, function_ref<Expr(Expr)> map) {
  auto in = [&](unsigned k) { return mapLeaves(b, term->operand(k), map); };
  if (term->branches <= kMaxBranches && term->is(Kind::Add))
    return b.apply(Kind::Add, in(0), in(1));
  if (term->branches <= kMaxBranches && term->is(Kind::Select))
    return b.select(term->operand(0), in(1), in(2));
  return map(term);
}

} // namespace mlir::flash
