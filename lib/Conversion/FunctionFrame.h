// How a compiled score or mask function reaches its captures: through the frame of
// flashrt/functions.h, which the runtime fills.
#ifndef FLASH_LIB_CONVERSION_FUNCTIONFRAME_H
#define FLASH_LIB_CONVERSION_FUNCTIONFRAME_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Functions.h"
#include "flashrt/functions.h"

namespace mlir::flash {

/// Where each capture's words lie in the frame.
struct FrameLayout {
  explicit FrameLayout(ValueRange captures);

  int sizeOf(int capture, int dim) const {
    return starts[capture] + FLASHRT_CAPTURE_AXES + 2 * dim;
  }
  int strideOf(int capture, int dim) const { return sizeOf(capture, dim) + 1; }

  SmallVector<int> starts;
};

/// Along which of a problem's axes the threads need separate sums for a capture's gradient. They
/// need none along one that indexes the capture itself.
struct SumCopies {
  SumCopies(Value score, int64_t capture);

  bool perSequence = true, perKeyHead = true;
};

/// Stores a scalar `offset` bytes past a pointer.
void storeField(Emitter &emit, Value pointer, size_t offset, Value scalar);

/// A statement of PTX, in which $0 is the result if there is one, and the operand otherwise.
Value emitPtx(Emitter &emit, const Twine &statement, Type result, Value operand = nullptr,
              bool isOrdered = true);

/// The address of element `index` of an array of `element`.
Value emitAddress(Emitter &emit, Value pointer, Type element, Value index);

/// Emits the ops of a region inside a compiled function. Whatever could go wrong is made harmless
/// and noted in `isSound`: a read out of range takes element 0, and a bad divisor is 1.
class FunctionFrame {
public:
  /// `context` points at the frame. It is null in PTX, which reads a parameter of the kernel.
  FunctionFrame(Emitter &emit, const AttentionCall &call, Value context);

  /// Emits the steps towards `results` that `values` lacks.
  void evaluate(ArrayRef<Value> results, IRMapping &values);

  /// Says that an index is known to be in range for one read.
  void trust(OpOperand &index) { trusted.insert(&index); }

  Value loadWord(int word);
  Value loadPointer(int word);
  ArrayRef<Value> getSizes(int64_t capture) const { return captures[capture].sizes; }
  Value getSize(ReadOp read, int dim) const { return getSizes(read.getCapture())[dim]; }

  /// The indices of a read, made safe; and the element at indices that are.
  SmallVector<Value> getIndices(ReadOp read, const IRMapping &values);
  Value load(ReadOp read, ValueRange indices);

  /// Tells the caller, unless `isSound`.
  void reportFault();

  const FrameLayout layout;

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
