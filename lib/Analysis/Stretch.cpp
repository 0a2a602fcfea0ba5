#include "Stretch.h"

#include <set>

namespace mlir::flash {

int compareForms(const Polynomial &a, const Polynomial &b) {
  for (int sign : {1, -1})
    if (llvm::equal(a.terms, b.terms, [&](Polynomial::Term x, Polynomial::Term y) {
          return x.monomial == y.monomial &&
                 uint64_t(x.coefficient) == sign * uint64_t(y.coefficient);
        }))
      return sign;
  return 0;
}

static bool isConnective(Expr e) { return e->is(Kind::And) || e->is(Kind::Or); }

/// Calls `visit` on what each comparison says is at least 0, and on null for any other leaf.
static void forEachLeaf(Expr condition, function_ref<void(Expr)> visit) {
  walk(condition, [&](Expr e) {
    if (!isConnective(e))
      visit(e->is(Kind::NonNegative) ? e->input() : nullptr);
    return isConnective(e);
  });
}

std::optional<Polynomial> findForm(Expr condition) {
  std::optional<Polynomial> form;
  bool agree = true;
  forEachLeaf(condition, [&](Expr position) {
    if (position && !form)
      form.emplace(position).constant = 0;
    agree &= position && compareForms(Polynomial(position), *form) != 0 &&
             llvm::isInt<62>(Polynomial(position).constant);
  });
  return agree ? form : std::nullopt;
}

std::optional<Stretch> findStretch(const Polynomial &form, ArrayRef<Expr> conditions,
                                   Kind connective) {
  // The answer changes only between a threshold and its neighbour.
  std::set<int64_t> samples;
  for (Expr condition : conditions)
    forEachLeaf(condition, [&](Expr position) {
      const Polynomial sum(position);
      const int64_t threshold = -compareForms(sum, form) * sum.constant;
      samples.insert({threshold - 1, threshold, threshold + 1});
    });

  Stretch stretch{form};
  std::optional<int64_t> before;
  bool held = false;
  for (int64_t value : samples) {
    DenseMap<Expr, bool> known;
    const auto evaluate = [&](auto &self, ArrayRef<Expr> parts, Kind kind) -> bool {
      const auto holds = [&](Expr e) {
        if (const auto found = known.find(e); found != known.end())
          return found->second;
        if (isConnective(e)) {
          const bool truth = self(self, e->operands, e->kind);
          return known[e] = truth;
        }
        const Polynomial sum(e->input());
        return compareForms(sum, form) * value + sum.constant >= 0;
      };
      return kind == Kind::And ? llvm::all_of(parts, holds) : llvm::any_of(parts, holds);
    };
    const bool holds = evaluate(evaluate, conditions, connective);
    if (before && holds && !held) {
      if (stretch.greatest)
        return std::nullopt;
      stretch.least = value;
    }
    if (held && !holds)
      stretch.greatest = before;
    before = value;
    held = holds;
  }
  return stretch.least || stretch.greatest ? std::optional(stretch) : std::nullopt;
}

} // namespace mlir::flash
