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

/// Owns the nodes that it returns. Every simplification keeps the value, under one assumption:
/// arithmetic on positions and sizes does not overflow or lose digits.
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
  /// (ScalarOps.cpp).
  Expr import(Operation *op, ArrayRef<Expr> operands);

  /// Undoes the caution of `import`: a sum of run-time integers that offsets a position cannot
  /// wrap.
  Expr asPosition(Expr a);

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

  /// The position that a float holds exactly, or the integer that a constant does; or else null.
  Expr exactInteger(Expr a);

  Type indexType, booleanType;
  llvm::BumpPtrAllocator allocator;
  llvm::FoldingSet<Node> nodes;
  DenseMap<Expr, Expr> negations;
};

/// The value of a float node of one or two operands, before rounding.
double evaluateFloat(Kind kind, double a, double b = 0);

bool evaluateComparison(arith::CmpFPredicate predicate, double a, double b);

double roundTo(double x, Type type);

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_EXPRBUILDER_H
