// Attention and its gradient in linalg. Whatever their layout and addressing, the operands are
// first brought to one form: dense, bhsd, f32, a key head for each query head, and zero past a
// sequence's end. The results go back to the op's layouts and addressing at the end.
#ifndef FLASH_LIB_TRANSFORMS_DECOMPOSEATTENTION_H
#define FLASH_LIB_TRANSFORMS_DECOMPOSEATTENTION_H

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Transforms/Emitter.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::flash {

/// Computes the results of an op on tensors by its formula.
class Decomposition : AttentionCall {
public:
  /// Emits the run-time checks.
  Decomposition(Emitter &emit, Operation *op);

  SmallVector<Value> forward(AttentionOpInterface attention);
  SmallVector<Value> backward(AttentionGradOp gradient);

private:
  /// Loops. Where there are no keys, the width takes their place.
  enum Loop : int { B, H, I, J, D };

  /// One element of each optional operand, by name; null if it is absent.
  using Elements = llvm::StringMap<Value>;

  struct Softmax {
    Value queries, keys;
    Value dots, visibleScores; ///< [B, H, Sq, Sk]
    Value weights;             ///< [B, H, Sq, Sk], relative to the greater of peak and sink.
    Value factors;             ///< [B, H, Sq, Sk], by which dropout multiplies; null without it.
    Value peaks, masses;       ///< [B, H, Sq]; a peak is -infinity if the row sees no key.
    Access sinks;
  };

  OpFoldResult size(Extent extent) { return shape.createSize(emit, op->getLoc(), extent); }
  SmallVector<OpFoldResult> sizes(std::initializer_list<Extent> perHead);
  Value queryCount(Value b);
  Value keyCount(Value b);
  Value isInSequence();

  /// [B, H, perHead...] of f32, from tensors over some of the same loops.
  Value map(std::initializer_list<Extent> perHead, ArrayRef<Access> inputs,
            function_ref<Value(ValueRange)> body);

  Value densify(StringRef name);
  Access accessOptional(const View &view);
  Value writeResult(StringRef name, OpResult result, Value dense);

  Value scale();
  Value distance(const Elements &elements);
  Value score(Value scaledDot, const Elements &elements);
  Value isVisible(const Elements &elements);
  Value computeScores(Value dots, Value visiblePeaks);
  Value rowPeaks(Value scores);
  Value dropoutFactors(Value peaks);
  Softmax softmax();
  Value probabilities(const Softmax &rows);

  Value dotRows(Value queryRows, Value keyRows);
  Value sumRows(Loop over, Value weights, Value support, Value rows, Extent width);
  Value applyDropout(const Softmax &rows, Value matrix);
  Value gradBias(AttentionGradOp gradient, Value gradScores);

  Emitter &emit;
};

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_DECOMPOSEATTENTION_H
