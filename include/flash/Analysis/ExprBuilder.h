// Builds expressions in a normal form, so that different spellings of a value become one node.
#ifndef FLASH_ANALYSIS_EXPRBUILDER_H
#define FLASH_ANALYSIS_EXPRBUILDER_H

#include "flash/Analysis/Expr.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::flash {

/// An integer expression taken apart.
struct Polynomial {
  struct Term {
    Expr monomial;
    int64_t coefficient;
  };
  SmallVector<Term, 4> terms;
  int64_t constant = 0;

  Polynomial() = default;
  explicit Polynomial(Expr e);

  int64_t coefficientOf(Expr monomial) const;
};

/// That a type holds every value of an integer, where sizes or run-time offsets leave that open.
struct Assumption {
  Expr value;
  Type type;
};

/// Owns the nodes that it returns. Every simplification keeps the value, NaN included, though not
/// the sign of a zero. Only `import` may rest one on an assumption, and then it says so.
class ExprBuilder {
public:
  explicit ExprBuilder(MLIRContext *context);

  MLIRContext *getContext() const { return indexType.getContext(); }

  // Leaves.
  Expr integer(int64_t n);
  Expr real(double x, Type type); ///< Rounds `x` to the type.
  Expr boolean(bool truth);
  Expr variable(unsigned slot, Expr extent);
  Expr dim(Value tensor, unsigned axis);
  Expr scalar(Value value);
  Expr load(Value tensor, ArrayRef<Expr> indices);
  Expr table(ElementsAttr elements, ArrayRef<Expr> indices);
  Expr constant(Attribute attr); ///< Null unless it is an integer or float of at most 64 bits.

  // Integers (Polynomials.cpp).
  Expr sum(Polynomial polynomial);
  Expr add(Expr a, Expr b);
  Expr sub(Expr a, Expr b);
  Expr mul(Expr a, Expr b);
  Expr add(Expr a, int64_t n) { return add(a, integer(n)); }
  Expr mul(Expr a, int64_t n) { return mul(a, integer(n)); }
  Expr product(ArrayRef<Expr> factors);
  Expr floorDiv(Expr a, Expr divisor);
  Expr divideExactly(Expr a, Expr divisor); ///< Null unless the remainder is provably zero.
  Expr linearize(ArrayRef<Expr> indices, ArrayRef<Expr> extents);
  SmallVector<Expr> delinearize(Expr index, ArrayRef<Expr> extents);
  /// At most `a`, and without the variables that `a` is linear in: each is at one end of its range.
  Expr least(Expr a);
  bool isNonNegative(Expr a); ///< Provably, over the ranges of the variables.
  bool isBelow(Expr a, Expr extent) {
    return isNonNegative(a) && isNonNegative(add(sub(extent, a), -1));
  }

  // Conditions (Conditions.cpp).
  Expr nonNegative(Expr position);
  Expr less(Expr a, Expr b);
  Expr equal(Expr a, Expr b);
  Expr compare(arith::CmpFPredicate predicate, Expr a, Expr b);
  Expr negate(Expr condition);
  Expr all(ArrayRef<Expr> conditions) { return connect(Kind::And, conditions); }
  Expr any(ArrayRef<Expr> conditions) { return connect(Kind::Or, conditions); }
  Expr select(Expr condition, Expr a, Expr b);

  // Floats (FloatArithmetic.cpp).
  Expr apply(Kind kind, Expr a);
  Expr apply(Kind kind, Expr a, Expr b);
  Expr cast(Expr a, Type type);
  Expr toFloat(Expr a, Type type);

  /// What a scalar op computes from these operands, or null if it is more than a function of them
  /// (ScalarOps.cpp). Given a list, it may take `i + offset` not to wrap, and appends that there.
  Expr import(Operation *op, ArrayRef<Expr> operands,
              SmallVectorImpl<Assumption> *assumptions = nullptr);

  /// The condition under which an assumption is false (Assumptions.cpp).
  Expr violation(Assumption assumption);

  /// Replaces the keys of `replacements` in `e`, and simplifies. The map also serves as the cache.
  Expr substitute(Expr e, DenseMap<Expr, Expr> &replacements);
  Expr substitute(Expr e, Expr from, Expr to);

private:
  Expr intern(Node node);
  Expr make(Kind kind, Type type, ArrayRef<Expr> operands, ArrayRef<int64_t> numbers = {});
  Expr rebuild(Expr e, ArrayRef<Expr> operands);
  Type typeOfValues(Type type) const;

  std::pair<Expr, Expr> divideTerms(Expr a, Expr divisor);
  Expr connect(Kind kind, ArrayRef<Expr> conditions);
  Expr importInteger(Operation *op, ArrayRef<Expr> operands);
  Expr importFloat(Operation *op, ArrayRef<Expr> operands);

  /// `combine(a, b)` case by case, if both are choices and one has several cases; or else null.
  Expr distribute(Expr a, Expr b, function_ref<Expr(Expr, Expr)> combine);

  /// Whether the type holds every value of `n`, provably or by an assumption.
  bool fits(Expr n, Type type);

  /// Opens a sum of run-time integers that offsets a position, if it can be assumed not to wrap.
  Expr asPosition(Expr a);

  /// The position that a float holds exactly, or the integer that a constant does; or else null.
  Expr exactInteger(Expr a);

  Type indexType, booleanType;
  llvm::BumpPtrAllocator allocator;
  llvm::FoldingSet<Node> nodes;
  DenseMap<Expr, Expr> negations;
  SmallVectorImpl<Assumption> *assumed = nullptr; ///< Set during an import that may assume.
};

/// The value of a float node of one or two operands, before rounding.
double evaluateFloat(Kind kind, double a, double b = 0);

bool evaluateComparison(arith::CmpFPredicate predicate, double a, double b);

double roundTo(double x, Type type);

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_EXPRBUILDER_H
