// Expressions as formulas for people.
#include "flash/Analysis/ExprBuilder.h"

#include "llvm/Support/Format.h"

namespace mlir::flash {
namespace {

/// How tightly a formula holds together, loosest first.
enum class Binding { Select, Or, And, Comparison, Sum, Product, Atom };

class Printer {
public:
  Printer(raw_ostream &os, function_ref<void(Expr)> name) : os(os), name(name) {}

  /// Prints `e`, in parentheses if it holds together less tightly than `needed`.
  void print(Expr e, Binding needed = Binding::Select);

private:
  void list(ArrayRef<Expr> operands, StringRef separator, Binding needed) {
    llvm::interleave(operands, os, [&](Expr e) { print(e, needed); }, separator);
  }
  void enclose(StringRef open, ArrayRef<Expr> operands, StringRef close = ")") {
    os << open;
    list(operands, ", ", Binding::Select);
    os << close;
  }
  void printSum(const Polynomial &sum);

  raw_ostream &os;
  function_ref<void(Expr)> name;
  unsigned nodesLeft = 400; ///< A shared operand is printed each time, which may double and double.
};

} // namespace

/// The terms that are added come before those that are subtracted.
void Printer::printSum(const Polynomial &sum) {
  auto terms = sum.terms;
  if (sum.constant != 0)
    terms.push_back({nullptr, sum.constant});
  auto isAdded = [](Polynomial::Term term) { return term.coefficient > 0; };
  auto ordered = llvm::filter_to_vector(terms, isAdded);
  llvm::copy_if(terms, std::back_inserter(ordered), std::not_fn(isAdded));
  for (auto [number, term] : llvm::enumerate(ordered)) {
    if (number > 0 || term.coefficient < 0)
      os << (number == 0 ? "-" : term.coefficient < 0 ? " - " : " + ");
    const uint64_t size = llvm::AbsoluteValue(term.coefficient);
    if (!term.monomial || size != 1)
      os << size << (term.monomial ? " * " : "");
    if (term.monomial)
      print(term.monomial, Binding::Product);
  }
}

void Printer::print(Expr e, Binding needed) {
  if (nodesLeft == 0) {
    os << "...";
    return;
  }
  --nodesLeft;
  auto grouped = [&](Binding binding, function_ref<void()> body) {
    os << (binding < needed ? "(" : "");
    body();
    os << (binding < needed ? ")" : "");
  };
  auto infix = [&](Binding binding, StringRef sign, ArrayRef<Expr> operands) {
    grouped(binding, [&] { list(operands, sign, Binding(llvm::to_underlying(binding) + 1)); });
  };

  switch (e->kind) {
  case Kind::Integer:
    os << e->integer();
    return;
  case Kind::Real:
    os << llvm::format("%g", e->real);
    return;
  case Kind::Boolean:
    os << (e->isTrue() ? "true" : "false");
    return;
  case Kind::Var:
  case Kind::Scalar:
    return name(e);
  case Kind::Dim:
    os << "dim(";
    name(e);
    os << ", " << e->axis() << ')';
    return;
  case Kind::Load:
    name(e);
    return enclose("[", e->operands, "]");
  case Kind::Table:
    return enclose("table[", e->operands, "]");
  case Kind::Sum:
    return grouped(Binding::Sum, [&] { printSum(Polynomial(e)); });
  case Kind::Product:
  case Kind::Mul:
    return infix(Binding::Product, " * ", e->operands);
  case Kind::FloorDiv:
    return enclose("floordiv(", e->operands);
  case Kind::NonNegative:
    return grouped(Binding::Comparison, [&] {
      print(e->input(), Binding::Sum);
      os << " >= 0";
    });
  case Kind::Less:
    return infix(Binding::Comparison, " < ", e->operands);
  case Kind::Equal:
    return infix(Binding::Comparison, " == ", e->operands);
  case Kind::Compare:
    return infix(Binding::Comparison, (" " + stringifyEnum(e->predicate()) + " ").str(),
                 e->operands);
  case Kind::Not:
  case Kind::Neg:
    os << (e->is(Kind::Not) ? '!' : '-');
    return print(e->input(), Binding::Atom);
  case Kind::And:
    return infix(Binding::And, " && ", e->operands);
  case Kind::Or:
    return infix(Binding::Or, " || ", e->operands);
  case Kind::Select:
    return grouped(Binding::Select, [&] {
      print(e->condition(), Binding::Or);
      os << " ? ";
      list({e->ifTrue(), e->ifFalse()}, " : ", Binding::Or);
    });
  case Kind::Add:
    if (e->rhs()->is(Kind::Neg))
      return infix(Binding::Sum, " - ", {e->lhs(), e->rhs()->input()});
    return infix(Binding::Sum, " + ", e->operands);
  case Kind::Div:
    return infix(Binding::Product, " / ", e->operands);
  case Kind::Max:
    return enclose("max(", e->operands);
  case Kind::MaxNum:
    return enclose("maxnum(", e->operands);
  case Kind::Exp:
    return enclose("exp(", e->operands);
  case Kind::Exp2:
    return enclose("exp2(", e->operands);
  case Kind::Log:
    return enclose("log(", e->operands);
  case Kind::Tanh:
    return enclose("tanh(", e->operands);
  case Kind::Cast:
  case Kind::ToFloat:
    os << e->type;
    return enclose("(", e->operands);
  case Kind::Opaque:
    os << e->prototype->getName();
    return enclose("(", e->operands);
  }
}

void print(raw_ostream &os, Expr e, function_ref<void(Expr)> name) { Printer(os, name).print(e); }

raw_ostream &operator<<(raw_ostream &os, const Node &node) {
  print(os, &node, [&](Expr leaf) {
    if (leaf->is(Kind::Var))
      os << 'v' << leaf->slot();
    else
      leaf->value.printAsOperand(os, OpPrintingFlags());
  });
  return os;
}

} // namespace mlir::flash
