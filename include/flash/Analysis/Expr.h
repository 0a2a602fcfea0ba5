// Scalar expressions over index variables, in which the analyses say what a tensor's elements are.
#ifndef FLASH_ANALYSIS_EXPR_H
#define FLASH_ANALYSIS_EXPR_H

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
  Integer, ///< numbers[0]
  Real,    ///< real
  Boolean, ///< numbers[0]
  Var,     ///< An index from 0 to operands[0] - 1; numbers[0] is its slot.
  Dim,     ///< The size of `value` along axis numbers[0].
  Scalar,  ///< `value` itself.
  Load,    ///< value[operands...], from a tensor that the analysis does not look into.
  Table,   ///< table[operands...]

  // Integers. They have type `index` and no width: an op that may wrap is Opaque.
  Sum,      ///< The sum of numbers[k] * operands[k], plus numbers.back().
  Product,  ///< Of two or more operands that are not sums or products.
  FloorDiv, ///< By a positive divisor.

  // Conditions. Not is applied only to what has no opposite among the others.
  NonNegative, ///< Of a position.
  Less,        ///< Of integers that are not positions.
  Equal,       ///< Of integers.
  Compare,     ///< Of floats, by the arith::CmpFPredicate in numbers[0].
  Not,
  And,
  Or,
  Select,

  // Floats.
  Add,
  Neg,
  Mul,
  Div,
  Max,    ///< Keeps NaN.
  MaxNum, ///< Drops NaN.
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
  ArrayRef<int64_t> numbers;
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
  bool hasDivision = false; ///< Has a FloorDiv below it.

  bool is(Kind other) const { return kind == other; }
  bool isConstant() const { return kind <= Kind::Boolean; }
  bool isInteger(int64_t n) const { return is(Kind::Integer) && numbers[0] == n; }
  bool isReal(double x) const { return is(Kind::Real) && real == x; }
  bool isTrue() const { return is(Kind::Boolean) && numbers[0]; }
  bool isFalse() const { return is(Kind::Boolean) && !numbers[0]; }
  bool dependsOn(VarSet set) const { return vars & set; }
  Expr operand(unsigned k) const { return operands[k]; }

  /// The operands that the value is computed from, which a variable's extent is not.
  ArrayRef<Expr> inputs() const { return is(Kind::Var) ? ArrayRef<Expr>() : operands; }

  void Profile(llvm::FoldingSetNodeID &id) const;
};

/// How many branches a rewrite may spread over. It keeps the work on shared subtrees from doubling.
constexpr unsigned kMaxBranches = 32;

VarSet varsOf(ArrayRef<Expr> exprs);

inline Expr stripCasts(Expr e) {
  while (e->is(Kind::Cast))
    e = e->operand(0);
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

raw_ostream &operator<<(raw_ostream &os, const Node &node);

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_EXPR_H
