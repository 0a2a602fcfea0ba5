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

static void print(raw_ostream &os, Expr e, unsigned levels) {
  static constexpr StringLiteral names[] = {
      "",       "",        "",         "v",           "dim",  "scalar", "load",    "table",
      "",       "product", "floordiv", "nonnegative", "less", "equal",  "compare", "not",
      "and",    "or",      "select",   "add",         "neg",  "mul",    "div",     "max",
      "maxnum", "exp",     "exp2",     "log",         "tanh", "cast",   "tofloat", ""};
  static_assert(std::size(names) == static_cast<size_t>(Kind::Opaque) + 1);

  os << names[static_cast<size_t>(e->kind)];
  if (e->prototype)
    os << e->prototype->getName();
  if (e->is(Kind::Real))
    os << e->real;
  if (e->value)
    os << '#' << e->id;
  if (!e->is(Kind::Sum))
    llvm::interleaveComma(e->numbers, os);
  if (e->inputs().empty())
    return;
  if (levels == 0) {
    os << "(...)";
    return;
  }
  os << '(';
  for (auto [k, operand] : llvm::enumerate(e->operands)) {
    os << (k == 0 ? "" : e->is(Kind::Sum) ? " + " : ", ");
    if (e->is(Kind::Sum) && e->numbers[k] != 1)
      os << e->numbers[k] << " * ";
    print(os, operand, levels - 1);
  }
  if (e->is(Kind::Sum) && e->numbers.back() != 0)
    os << " + " << e->numbers.back();
  os << ')';
}

raw_ostream &operator<<(raw_ostream &os, const Node &node) {
  print(os, &node, /*levels=*/12);
  return os;
}

} // namespace mlir::flash
