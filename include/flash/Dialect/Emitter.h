// A builder in whose terms a decomposition reads like its formula.
#ifndef FLASH_DIALECT_EMITTER_H
#define FLASH_DIALECT_EMITTER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flash {

/// A tensor, and the loop that indexes each of its dimensions.
struct Access {
  static constexpr int kBroadcast = -1; ///< In place of a loop: always element 0.

  Value tensor;
  SmallVector<int, 4> loops;

  /// Loop n indexes dimension n.
  static Access identity(Value tensor);
};

/// Inserts before the op that it lowers. Callbacks emit through the same object.
class Emitter : public ImplicitLocOpBuilder {
public:
  Emitter(const OpBuilder &builder, Operation *op);

  /// Loads the dialects that it writes, for callers that are not passes.
  static void loadDialects(MLIRContext *context);

  // Scalars: floats or signed integers alike, folded where possible.
  Value index(int64_t value);
  Value index(OpFoldResult value);
  Value f32(float value);
  Value minusInfinity();
  Value nan();
  Value zero(Type type);
  Value convert(Value value, Type type);
  Value toF32(Value value) { return convert(value, getF32Type()); }
  Value toIndex(Value value) { return convert(value, getIndexType()); }
  Value add(Value a, Value b);
  Value sub(Value a, Value b);
  Value mul(Value a, Value b);
  Value div(Value a, Value b);
  Value min(Value a, Value b);
  Value max(Value a, Value b);
  Value rem(Value a, Value b);
  Value equal(Value a, Value b);
  Value less(Value a, Value b);
  Value atMost(Value a, Value b);
  Value within(Value value, Value end); ///< 0 <= value < end
  Value isNan(Value value);
  Value isFinite(Value value);
  Value negate(Value condition);
  Value either(Value a, Value b);
  Value all(ArrayRef<Value> conditions);
  Value select(Value condition, Value a, Value b);

  /// exp(score - peak), and exactly 0 for a score of -infinity, whatever the peak.
  Value weigh(Value score, Value peak);

  // Tensors or memrefs.
  Value dim(Value array, int64_t dim);
  Value load(Value array, ValueRange indices);
  Value loadIndex(Value table, ValueRange indices) { return toIndex(load(table, indices)); }

  // Tensors.
  Value empty(ArrayRef<OpFoldResult> sizes, Type element);
  Value filled(ArrayRef<OpFoldResult> sizes, Value scalar);
  Value emptyLike(OpResult result); ///< Of a result whose op can reify its shape.
  Value zerosLike(Value tensor, Type element);
  Value convertAll(Value tensor, Type element);

  /// Sums each run of `times` elements along an axis, in f32, into a tensor of `sizes`.
  Value sumRuns(Value tensor, int64_t axis, Value times, ArrayRef<OpFoldResult> sizes);

  /// A linalg.generic that reduces over the loops that do not index `output`. The body gets an
  /// element of each input and then of the output, and may call loopIndex().
  Value generic(ArrayRef<Access> inputs, const Access &output,
                function_ref<Value(ValueRange)> body);
  Value loopIndex(int loop);

  // Control flow.
  Value ifElse(Value condition, function_ref<Value()> then, Value otherwise);
  using Carried = SmallVector<Value, 4>;
  Carried fold(Value count, ValueRange initial, function_ref<Carried(Value, ValueRange)> body);
  void forEach(Value count, function_ref<void(Value)> body);

  /// forEach() over a batch. Under --flash-pipeline, a require() inside also names the sequence.
  void forEachSequence(Value batch, function_ref<void(Value)> body);

  /// Stops the program, naming the op and its location, unless the condition holds.
  void require(Value condition, const Twine &otherwise);
  std::string describe(const Twine &fault) const;

private:
  Operation *op;
};

} // namespace mlir::flash

#endif // FLASH_DIALECT_EMITTER_H
