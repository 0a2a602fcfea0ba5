#ifndef FLASH_ANALYSIS_SCALAREMITTER_H
#define FLASH_ANALYSIS_SCALAREMITTER_H

#include "flash/Analysis/ExprBuilder.h"
#include "mlir/IR/Builders.h"

namespace mlir::flash {

/// Emits scalar ops for expressions. Integers are computed as indices.
class ScalarEmitter {
public:
  ScalarEmitter(OpBuilder &builder, Location loc) : builder(loc, builder) {}

  /// Says that `value` already holds `e`.
  void bind(Expr e, Value value) { values[e] = convert(value, e->type); }

  Value emit(Expr e, Type type);

private:
  Value emit(Expr e);
  Value create(Expr e, ArrayRef<Value> in);
  Value emitSum(const Polynomial &sum, unsigned shift);
  Value emitNonNegative(Expr n);

  Value convert(Value value, Type type) {
    return value.getType() == type ? value : builder.createOrFold<arith::IndexCastOp>(type, value);
  }

  Value index(int64_t n) { return arith::ConstantIndexOp::create(builder, n); }

  template <typename Op>
  Value fold(ArrayRef<Value> operands) {
    Value result = operands.front();
    for (Value operand : operands.drop_front())
      result = builder.createOrFold<Op>(result, operand);
    return result;
  }

  ImplicitLocOpBuilder builder;
  DenseMap<Expr, Value> values;
};

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_SCALAREMITTER_H
