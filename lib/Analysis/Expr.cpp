#include "flash/Analysis/Expr.h"

#include "mlir/IR/Operation.h"
#include "llvm/ADT/SmallPtrSet.h"

#include <cmath>

namespace mlir::flash {

Interval operator+(Interval a, Interval b) {
  const Interval sum{a.lo + b.lo, a.hi + b.hi};
  return std::isnan(sum.lo) || std::isnan(sum.hi) ? Interval() : sum;
}

Interval operator*(Interval a, Interval b) {
  auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  auto [lo, hi] =
      std::minmax({times(a.lo, b.lo), times(a.lo, b.hi), times(a.hi, b.lo), times(a.hi, b.hi)});
  return {lo, hi};
}

void Node::Profile(llvm::FoldingSetNodeID &id) const {
  id.AddInteger(static_cast<unsigned>(kind));
  id.AddPointer(type.getAsOpaquePointer());
  for (Expr operand : operands)
    id.AddInteger(operand->id);
  for (int64_t number : numbers)
    id.AddInteger(number);
  if (is(Kind::Real))
    id.AddInteger(llvm::bit_cast<uint64_t>(real));
  if (value)
    id.AddPointer(value.getAsOpaquePointer());
  if (table)
    id.AddPointer(table.getAsOpaquePointer());
  if (prototype) {
    id.AddPointer(prototype->getName().getAsOpaquePointer());
    id.AddPointer(prototype->getPropertiesAsAttribute().getAsOpaquePointer());
    id.AddPointer(prototype->getRawDictionaryAttrs().getAsOpaquePointer());
    id.AddPointer(prototype->getResult(0).getType().getAsOpaquePointer());
    for (Type operandType : prototype->getOperandTypes())
      id.AddPointer(operandType.getAsOpaquePointer());
  }
}

VarSet varsOf(ArrayRef<Expr> exprs) {
  VarSet vars = 0;
  for (Expr e : exprs)
    vars |= e->vars;
  return vars;
}

SmallVector<Expr> conjunctsOf(Expr condition) {
  if (condition->is(Kind::And))
    return SmallVector<Expr>(condition->operands);
  if (condition->isTrue())
    return {};
  return {condition};
}

void walk(Expr root, function_ref<bool(Expr)> visit) {
  SmallPtrSet<Expr, 32> seen;
  SmallVector<Expr, 32> pending{root};
  while (!pending.empty()) {
    Expr e = pending.pop_back_val();
    if (seen.insert(e).second && visit(e))
      llvm::append_range(pending, llvm::reverse(e->inputs()));
  }
}

Expr findNode(Expr root, function_ref<bool(Expr)> test) {
  Expr found = nullptr;
  walk(root, [&](Expr e) {
    if (!found && test(e))
      found = e;
    return !found;
  });
  return found;
}

bool contains(Expr root, Expr part) {
  bool found = false;
  walk(root, [&](Expr e) {
    found |= e == part;
    return !found && e->id > part->id && (e->vars & part->vars) == part->vars;
  });
  return found;
}

SmallVector<Expr> listVars(Expr e) {
  SmallVector<Expr> vars;
  walk(e, [&](Expr part) {
    if (part->is(Kind::Var))
      vars.push_back(part);
    return part->vars != 0;
  });
  llvm::sort(vars, [](Expr x, Expr y) { return x->slot() < y->slot(); });
  return vars;
}

} // namespace mlir::flash
