#include "flash/Analysis/Frame.h"

namespace mlir::flash {

SmallVector<Expr> extentsOf(ArrayRef<Expr> vars) {
  return llvm::map_to_vector(vars, [](Expr var) { return var->extent(); });
}

Axis flatten(ArrayRef<Axis> axes) {
  Axis vars;
  for (const Axis &axis : axes)
    vars.append(axis);
  return vars;
}

Axis Frame::declare(ExprBuilder &b, ArrayRef<Expr> extents, unsigned firstSlot) {
  Axis vars;
  for (Expr extent : extents)
    if (!extent->isInteger(1))
      vars.push_back(b.variable(firstSlot + vars.size(), extent));
  return vars;
}

Frame::Frame(ExprBuilder &b, ArrayRef<Expr> extents) : b(b) {
  assert(extents.size() <= kMaxRank);
  for (Expr extent : extents)
    axes.push_back(declare(b, extent, axes.size() * kMaxSplits));
}

SmallVector<Expr> Frame::getIndices() const {
  return llvm::map_to_vector(axes, [&](const Axis &axis) { return indexOf(b, axis); });
}

bool Frame::refine(ArrayRef<Expr> exprs, VarSet allowed) {
  llvm::SmallDenseMap<Expr, Expr> divisors;
  for (Expr root : exprs)
    walk(root, [&](Expr e) {
      if (e->is(Kind::FloorDiv) && e->lhs()->is(Kind::Var) && e->dependsOn(allowed) &&
          !e->rhs()->vars && b.divideExactly(e->lhs()->extent(), e->rhs()))
        divisors.try_emplace(e->lhs(), e->rhs());
      return e->hasDivision;
    });

  bool changed = false;
  for (auto [number, axis] : llvm::enumerate(axes)) {
    SmallVector<Expr> extents;
    for (Expr var : axis) {
      if (Expr divisor = divisors.lookup(var))
        extents.append({b.divideExactly(var->extent(), divisor), divisor});
      else
        extents.push_back(var->extent());
    }
    if (extents.size() > kMaxSplits)
      continue;
    Axis finer = declare(b, extents, number * kMaxSplits);
    changed |= finer.size() > axis.size();
    if (finer.size() > axis.size())
      axis = std::move(finer);
  }
  return changed;
}

Distances::Distances(ExprBuilder &b, Expr i, Expr j, unsigned slot) : b(b), i(i), j(j) {
  Expr m = i->extent(), n = j->extent(), zero = b.integer(0);
  variable = b.variable(
      slot, b.select(b.all({b.less(zero, m), b.less(zero, n)}), b.add(b.add(m, n), -1), zero));
  index = b.add(b.sub(j, i), b.add(m, -1));
}

Expr Distances::express(Expr e) const {
  e = b.substitute(e, j, b.sub(variable, b.sub(index, j)));
  return e->dependsOn(i->vars) ? nullptr : e;
}

} // namespace mlir::flash
