// Scalar expressions over index variables, in which the analyses say what a tensor's elements are.
#ifndef FLASH_ANALYSIS_EXPR_H
#define FLASH_ANALYSIS_EXPR_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Value.h"
#include "llvm/ADT/FoldingSet.h"

#include <limits>

namespace mlir::flash {

struct Node;

/// Nodes are immutable and unique, so equal pointers mean equal values.
using Expr = const Node *;

enum class Kind : uint8_t {
  // Leaves.
  Integer, ///< integer()
  Real,    ///< real
  Boolean, ///< isTrue()
  Var,     ///< An index from 0 to extent() - 1, told from the others by its slot().
  Dim,     ///< The size of `value` along axis().
  Scalar,  ///< `value` itself.
  Load,    ///< value[operands...], from a tensor that the analysis does not look into.
  Table,   ///< table[operands...]

  // Integers. They have type `index` and no width: an op that may wrap is Opaque.
  Sum,      ///< Of multiples of its operands, and a constant. Polynomial takes it apart.
  Product,  ///< Of two or more operands that are not sums or products.
  FloorDiv, ///< By a positive divisor.

  // Conditions. Not is applied only to what has no opposite among the others.
  NonNegative, ///< Of a position.
  Less,        ///< Of integers that are not positions.
  Equal,       ///< Of integers.
  Compare,     ///< Of floats, by predicate().
  Not,
  And,
  Or,
  Select, ///< condition() ? ifTrue() : ifFalse()

  // Floats.
  Add,
  Neg,
  Mul,
  Div,
  Max,    ///< Keeps NaN. It may be a select: see selectsBy().
  MaxNum, ///< Drops NaN. Likewise.
  Exp,
  Exp2,
  Log,
  Tanh,
  Cast,    ///< From another float type.
  ToFloat, ///< From an integer.

  Opaque ///< Whatever `prototype` computes from the operands.
};

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Bounds on a value, both included. They say nothing of NaN.
struct Interval {
  double lo = -kInfinity, hi = kInfinity;

  friend Interval operator+(Interval a, Interval b);
  friend Interval operator*(Interval a, Interval b);
  friend Interval operator|(Interval a, Interval b) {
    return {std::min(a.lo, b.lo), std::max(a.hi, b.hi)};
  }
  double magnitude() const { return std::max(-lo, hi); }
};

/// A set of variables, one bit for each slot.
using VarSet = uint64_t;

struct Node : llvm::FoldingSetNode {
  Kind kind;
  Type type;
  ArrayRef<Expr> operands;
  ArrayRef<int64_t> numbers; ///< What the accessors below read.
  double real = 0;
  Value value;
  ElementsAttr table;
  Operation *prototype = nullptr;

  // What follows from the above.
  unsigned id = 0; ///< In order of creation, which sorts commutative operands.
  unsigned depth = 0;
  VarSet vars = 0;
  Interval bounds;          ///< Of an integer.
  uint8_t branches = 1;     ///< The leaves below nested selects, sums and casts; saturates.
  bool isChoice = false;    ///< A constant, or a select between choices.
  bool isPosition = false;  ///< An integer that counts along a variable or a size.
  bool isPartial = false;   ///< May be undefined outside its variables' ranges.
  bool readsData = false;   ///< Or may be as large as data: not a count of indices and sizes.
  bool hasDivision = false; ///< Has a FloorDiv below it.

  bool is(Kind other) const { return kind == other; }
  bool isConstant() const { return kind <= Kind::Boolean; }
  bool isInteger(int64_t n) const { return is(Kind::Integer) && numbers[0] == n; }
  bool isReal(double x) const { return is(Kind::Real) && real == x; }
  bool isTrue() const { return is(Kind::Boolean) && numbers[0]; }
  bool isFalse() const { return is(Kind::Boolean) && !numbers[0]; }
  bool dependsOn(VarSet set) const { return vars & set; }

  Expr operand(unsigned k) const { return operands[k]; }
  Expr input() const { return llvm::getSingleElement(operands); }
  Expr lhs() const { return operands[0]; }
  Expr rhs() const { return operands[1]; }

  int64_t integer() const { return as(Kind::Integer).numbers[0]; }
  unsigned slot() const { return as(Kind::Var).numbers[0]; }
  Expr extent() const { return as(Kind::Var).operands[0]; }
  unsigned axis() const { return as(Kind::Dim).numbers[0]; }
  arith::CmpFPredicate predicate() const {
    return static_cast<arith::CmpFPredicate>(as(Kind::Compare).numbers[0]);
  }

  /// Set for a maximum that the source writes `lhs > rhs ? lhs : rhs`. It is emitted so again,
  /// since at a tie a select gives one side the whole gradient, and a maximum gives each half.
  std::optional<arith::CmpFPredicate> selectsBy() const {
    if ((!is(Kind::Max) && !is(Kind::MaxNum)) || numbers.empty())
      return std::nullopt;
    return static_cast<arith::CmpFPredicate>(numbers[0]);
  }

  Expr condition() const { return as(Kind::Select).operands[0]; }
  Expr ifTrue() const { return arm(true); }
  Expr ifFalse() const { return arm(false); }
  Expr arm(bool truth) const { return as(Kind::Select).operands[truth ? 1 : 2]; }

  /// The operands that the value is computed from, which a variable's extent is not.
  ArrayRef<Expr> inputs() const { return is(Kind::Var) ? ArrayRef<Expr>() : operands; }

  void Profile(llvm::FoldingSetNodeID &id) const;

private:
  const Node &as([[maybe_unused]] Kind expected) const {
    assert(kind == expected && "this kind of node has no such part");
    return *this;
  }
};

/// How many branches a rewrite may spread over. It keeps the work on shared subtrees from doubling.
constexpr unsigned kMaxBranches = 32;

VarSet varsOf(ArrayRef<Expr> exprs);

/// The variables in `e`, by slot.
SmallVector<Expr> listVars(Expr e);

inline Expr stripCasts(Expr e) {
  while (e->is(Kind::Cast))
    e = e->input();
  return e;
}

/// The conditions that must all hold for `condition` to.
SmallVector<Expr> conjunctsOf(Expr condition);

/// Calls `visit` once on each node, parents first. It returns whether to go on to the node's
/// inputs.
void walk(Expr root, function_ref<bool(Expr)> visit);

/// The first node, parents first, that satisfies `test`; or null.
Expr findNode(Expr root, function_ref<bool(Expr)> test);

bool contains(Expr root, Expr part);

/// Prints `e` as a formula, cut short after a few hundred nodes. `name` prints each variable, and
/// the value that each Dim, Scalar and Load refers to.
void print(raw_ostream &os, Expr e, function_ref<void(Expr)> name);

raw_ostream &operator<<(raw_ostream &os, const Node &node);

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_EXPR_H
