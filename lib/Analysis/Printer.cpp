// Expressions as formulas for people. What normal form has taken apart is put together again:
//
//   j + 255 - i >= 0    i - j <= 255          i - 64 * floordiv(i, 64)    i % 64
//   x >= 0 ? x : -x     abs(x)                a - b >= 0 ? a : b          max(a, b)
#include "Stretch.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Format.h"

#include <variant>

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
  void group(Binding binding, Binding needed, function_ref<void()> body) {
    os << (binding < needed ? "(" : "");
    body();
    os << (binding < needed ? ")" : "");
  }
  void printSum(Polynomial sum);
  void printAtLeastZero(Polynomial sum);
  void printStretch(const Stretch &stretch, Binding needed);
  void printConnective(Expr e, Binding needed);
  bool printAsFunction(Expr select);

  raw_ostream &os;
  function_ref<void(Expr)> name;
  unsigned nodesLeft = 400; ///< A shared operand is printed each time, which may double and double.
};

} // namespace

static Polynomial scaled(Polynomial sum, int64_t factor) {
  for (Polynomial::Term &term : sum.terms)
    term.coefficient = uint64_t(term.coefficient) * factor;
  sum.constant = uint64_t(sum.constant) * factor;
  return sum;
}

/// `a - b`, with its terms in the usual order.
static Polynomial difference(Expr a, Expr b) {
  Polynomial total(a);
  const Polynomial other = scaled(Polynomial(b), -1);
  total.constant = uint64_t(total.constant) + other.constant;
  for (Polynomial::Term term : other.terms) {
    auto *same = llvm::find_if(total.terms, [&](auto x) { return x.monomial == term.monomial; });
    if (same == total.terms.end())
      total.terms.push_back(term);
    else
      same->coefficient = uint64_t(same->coefficient) + term.coefficient;
  }
  llvm::erase_if(total.terms, [](auto term) { return term.coefficient == 0; });
  llvm::sort(total.terms, [](auto x, auto y) { return x.monomial->id < y.monomial->id; });
  return total;
}

/// The terms that are added come before those that are subtracted.
void Printer::printSum(Polynomial sum) {
  DenseSet<Expr> remainders; // These quotients stand for the remainders of their divisions.
  for (auto &[quotient, coefficient] : sum.terms) {
    if (!quotient->is(Kind::FloorDiv) || !quotient->rhs()->is(Kind::Integer) ||
        coefficient == INT64_MIN || coefficient % quotient->rhs()->integer() != 0)
      continue;
    const int64_t count = -coefficient / quotient->rhs()->integer();
    for (Polynomial::Term &dividend : sum.terms) {
      if (dividend.monomial == quotient->lhs() && dividend.coefficient == count) {
        coefficient = std::exchange(dividend.coefficient, 0);
        remainders.insert(quotient);
      }
    }
  }
  auto terms = sum.terms;
  terms.push_back({nullptr, sum.constant});
  auto ordered = llvm::filter_to_vector(terms, [](auto term) { return term.coefficient > 0; });
  llvm::copy_if(terms, std::back_inserter(ordered), [](auto term) { return term.coefficient < 0; });
  os << (ordered.empty() ? "0" : "");
  for (auto [number, term] : llvm::enumerate(ordered)) {
    if (number > 0 || term.coefficient < 0)
      os << (number == 0 ? "-" : term.coefficient < 0 ? " - " : " + ");
    const uint64_t size = llvm::AbsoluteValue(term.coefficient);
    if (!term.monomial || size != 1)
      os << size << (term.monomial ? " * " : "");
    if (!term.monomial)
      continue;
    const bool isAlone = size == 1 && (number > 0 || term.coefficient > 0);
    const Binding needed =
        term.monomial->is(Kind::FloorDiv) && !isAlone ? Binding::Atom : Binding::Product;
    if (remainders.contains(term.monomial))
      group(Binding::Product, needed,
            [&, operands = term.monomial->operands] { list(operands, " % ", Binding::Atom); });
    else
      print(term.monomial, needed);
  }
}

/// `i >= j` and `i > j` if the constant allows, and otherwise with the constant on the right.
void Printer::printAtLeastZero(Polynomial sum) {
  const int64_t constant = std::exchange(sum.constant, 0);
  Polynomial added, subtracted;
  for (Polynomial::Term term : sum.terms)
    (term.coefficient > 0 ? added : subtracted).terms.push_back(term);
  const bool hasQuotient =
      llvm::any_of(sum.terms, [](auto term) { return term.monomial->is(Kind::FloorDiv); });
  if (!added.terms.empty() && !subtracted.terms.empty() && !hasQuotient &&
      (constant == 0 || constant == -1)) {
    printSum(added);
    os << (constant == 0 ? " >= " : " > ");
    return printSum(scaled(subtracted, -1));
  }
  const bool turns = added.terms.empty() || (constant > 0 && !subtracted.terms.empty());
  printSum(turns ? scaled(sum, -1) : sum);
  os << (turns ? " <= " : " >= ");
  Polynomial limit;
  limit.constant = constant;
  printSum(turns ? limit : scaled(limit, -1));
}

void Printer::printStretch(const Stretch &stretch, Binding needed) {
  const Polynomial &form = stretch.form;
  const std::optional<int64_t> least = stretch.least, greatest = stretch.greatest;
  group(Binding::Comparison, needed, [&] {
    if (!least || !greatest) {
      Polynomial sum = least ? form : scaled(form, -1);
      sum.constant = least ? -*least : *greatest;
      return printAtLeastZero(sum);
    }
    if (*least == *greatest) {
      printSum(form);
      os << " == " << *least;
    } else if (*least == -*greatest) {
      os << "abs(";
      printSum(scaled(form, form.terms[0].coefficient < 0 ? -1 : 1));
      os << ") <= " << *greatest;
    } else {
      const bool turns = *greatest <= 0;
      os << (turns ? -*greatest : *least) << " <= ";
      printSum(scaled(form, turns ? -1 : 1));
      os << " <= " << (turns ? -*least : *greatest);
    }
  });
}

/// The operands that are about the same positions are shown as one stretch, if they make one.
void Printer::printConnective(Expr e, Binding needed) {
  SmallVector<std::variant<Expr, Stretch>> parts;
  SmallVector<Expr> rest(e->operands);
  while (!rest.empty()) {
    const std::optional<Polynomial> form = findForm(rest[0]);
    const auto alike = llvm::filter_to_vector(rest, [&](Expr other) {
      const std::optional<Polynomial> own = form ? findForm(other) : std::nullopt;
      return own && compareForms(*own, *form) != 0;
    });
    if (const auto stretch = form ? findStretch(*form, alike, e->kind) : std::nullopt) {
      parts.emplace_back(*stretch);
      llvm::erase_if(rest, [&](Expr other) { return llvm::is_contained(alike, other); });
    } else {
      parts.emplace_back(rest[0]);
      rest.erase(rest.begin());
    }
  }
  // Few readers are sure whether && or || binds more tightly.
  const Binding own = e->is(Kind::And) ? Binding::And : Binding::Or;
  group(parts.size() == 1 ? Binding::Comparison : own, needed, [&] {
    const auto printPart = [&](const auto &part) {
      if (const Expr *operand = std::get_if<Expr>(&part))
        print(*operand, Binding::Comparison);
      else
        printStretch(std::get<Stretch>(part), Binding::Comparison);
    };
    llvm::interleave(parts, os, printPart, e->is(Kind::And) ? " && " : " || ");
  });
}

/// Prints a select of integers that is an absolute value, a maximum or a minimum.
bool Printer::printAsFunction(Expr select) {
  const std::optional<Polynomial> form = findForm(select->condition());
  if (!form || !select->type.isIndex())
    return false;
  const std::optional<Stretch> stretch = findStretch(*form, select->condition(), Kind::And);
  if (!stretch || (stretch->least && stretch->greatest))
    return false;
  Polynomial tested = stretch->least ? *form : scaled(*form, -1);
  tested.constant = stretch->least ? -*stretch->least : *stretch->greatest;
  // Where `x` is 0, the arms are equal.
  const auto testsSignOf = [&](const Polynomial &x) {
    return compareForms(tested, x) == 1 &&
           (x.constant == tested.constant || x.constant == tested.constant + 1);
  };
  Expr a = select->ifTrue(), b = select->ifFalse();
  const Polynomial first(a), second(b);
  if (testsSignOf(first) && testsSignOf(scaled(second, -1)) &&
      first.constant == scaled(second, -1).constant)
    enclose("abs(", first.terms[0].coefficient < 0 ? b : a);
  else if (testsSignOf(difference(a, b)) || testsSignOf(difference(b, a)))
    enclose(testsSignOf(difference(a, b)) ? "max(" : "min(", {b, a});
  else
    return false;
  return true;
}

/// An op without its dialect, and a few by the names that people know.
static StringRef nameOf(Operation *op) {
  return llvm::StringSwitch<StringRef>(op->getName().stripDialect())
      .Cases({"absf", "absi"}, "abs")
      .Cases({"minimumf", "minsi"}, "min")
      .Cases({"maximumf", "maxsi"}, "max")
      .Case("powf", "pow")
      .Default(op->getName().stripDialect());
}

/// Those that are also true of NaN keep MLIR's names.
static StringRef signOf(arith::CmpFPredicate predicate) {
  return llvm::StringSwitch<StringRef>(stringifyEnum(predicate))
      .Case("oeq", "==")
      .Case("une", "!=")
      .Case("olt", "<")
      .Case("ole", "<=")
      .Case("ogt", ">")
      .Case("oge", ">=")
      .Default(stringifyEnum(predicate));
}

void Printer::print(Expr e, Binding needed) {
  if (nodesLeft == 0) {
    os << "...";
    return;
  }
  --nodesLeft;
  auto grouped = [&](Binding binding, function_ref<void()> body) { group(binding, needed, body); };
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
    return infix(Binding::Product, " // ", e->operands);
  case Kind::NonNegative:
    return grouped(Binding::Comparison, [&] { printAtLeastZero(Polynomial(e->input())); });
  case Kind::Less:
    return infix(Binding::Comparison, " < ", e->operands);
  case Kind::Equal:
    return infix(Binding::Comparison, " == ", e->operands);
  case Kind::Compare:
    return infix(Binding::Comparison, (" " + signOf(e->predicate()) + " ").str(), e->operands);
  case Kind::Not:
    if (e->input()->is(Kind::Less) || e->input()->is(Kind::Equal))
      return infix(Binding::Comparison,
                   e->input()->is(Kind::Less) ? " >= " : " != ", e->input()->operands);
    [[fallthrough]];
  case Kind::Neg:
    os << (e->is(Kind::Not) ? '!' : '-');
    return print(e->input(), Binding::Atom);
  case Kind::And:
  case Kind::Or:
    return printConnective(e, needed);
  case Kind::Select:
    if (printAsFunction(e))
      return;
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
    os << nameOf(e->prototype);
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
