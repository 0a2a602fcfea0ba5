// How a gradient passes back through each op that --flash-backward knows.
#ifndef FLASH_LIB_TRANSFORMS_BACKWARD_GRADIENTRULES_H
#define FLASH_LIB_TRANSFORMS_BACKWARD_GRADIENTRULES_H

#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// The gradients of the values of one block, as far as they are known.
class Tape {
public:
  /// Marks the values that vary with `arguments`. Fails, with an error, if one goes to memory.
  LogicalResult trace(Block &block, ValueRange arguments);

  bool varies(Value value) const { return varying.contains(value); }

  /// Null if nothing depends on the value.
  Value lookup(Value value) const { return gradients.lookup(value); }
  Value lookupOrZero(Emitter &emit, Value value) const;

  /// Adds to the gradient of a value, if that varies.
  void add(Emitter &emit, Value value, Value gradient);

private:
  DenseSet<Value> varying;
  DenseMap<Value, Value> gradients;
};

/// Adds to the gradients of an op's operands, given those of its results. Attention must return its
/// lse. Fails, with an error, if the op has no rule.
LogicalResult differentiate(Emitter &emit, Tape &tape, Operation *op);

/// The rule for a linalg op that writes each element of its one result once. Fails silently, and
/// emits nothing, unless the body is linear in what varies (LinearBodies.cpp).
LogicalResult differentiateLinear(Emitter &emit, Tape &tape, linalg::LinalgOp op);

/// The gradient of a gather from `source`. `locate` turns indices of the result into those of the
/// source; a negative first one stands for no element.
Value scatter(Emitter &emit, Value gradient, Value source,
              function_ref<SmallVector<Value>(ArrayRef<Value>)> locate);

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_BACKWARD_GRADIENTRULES_H
