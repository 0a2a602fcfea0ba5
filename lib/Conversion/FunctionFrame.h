// How a compiled score or mask function reaches its captures. The caller lays out a context of
// 64-bit words on its stack, and the function reads it back.
#ifndef FLASH_LIB_CONVERSION_FUNCTIONFRAME_H
#define FLASH_LIB_CONVERSION_FUNCTIONFRAME_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Functions.h"

namespace mlir::flash {

/// The words of a context: these, and then for each capture its address, the address of its
/// gradient's partial sums, and a size and a stride for each axis.
struct ContextLayout {
  enum Word : int { Fault, Spare, GroupSize, KeyHeads, FirstCapture };
  enum CaptureWord : int { Address, Sums, FirstAxis };

  explicit ContextLayout(ValueRange captures);

  int sizeOf(int capture, int dim) const { return starts[capture] + FirstAxis + 2 * dim; }
  int strideOf(int capture, int dim) const { return sizeOf(capture, dim) + 1; }

  SmallVector<int> starts;
  int words = FirstCapture;
};

/// The address of element `index` of an array of `element`.
Value emitAddress(Emitter &emit, Value pointer, Type element, Value index);

/// Emits the ops of a region inside a compiled function. Whatever could go wrong is made harmless
/// and noted in `isSound`: a read out of range takes element 0, and a bad divisor is 1.
class FunctionFrame {
public:
  FunctionFrame(Emitter &emit, const AttentionCall &call, Value context);

  /// Emits the steps towards `results` that `values` lacks.
  void evaluate(ArrayRef<Value> results, IRMapping &values);

  /// Says that an index is known to be in range for one read.
  void trust(OpOperand &index) { trusted.insert(&index); }

  Value loadWord(int word);
  Value loadPointer(int word);
  Value getSize(ReadOp read, int dim) { return captures[read.getCapture()].sizes[dim]; }

  /// The indices of a read, made safe; and the element at indices that are.
  SmallVector<Value> getIndices(ReadOp read, const IRMapping &values);
  Value load(ReadOp read, ValueRange indices);

  /// Tells the caller, unless `isSound`.
  void reportFault();

  const ContextLayout layout;

  /// An i1 for all that has been emitted. Whoever opens a loop carries it through.
  Value isSound;

private:
  struct Capture {
    Value address;
    SmallVector<Value, 4> sizes, strides;
  };

  Value guard(Value isSafe, Value value, int64_t harmless);
  void guardDivision(Operation *division, bool isSigned);

  Emitter &emit;
  Value context;
  SmallVector<Capture, 0> captures;
  DenseSet<OpOperand *> trusted;
};

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_FUNCTIONFRAME_H
