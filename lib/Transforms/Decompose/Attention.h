// Attention and its gradient in linalg. Whatever their layout and addressing, the operands are
// first brought to one form: dense, bhsd, f32, a key head for each query head, and zero past a
// sequence's end. The results go back to the op's layouts and addressing at the end.
#ifndef FLASH_LIB_TRANSFORMS_DECOMPOSE_ATTENTION_H
#define FLASH_LIB_TRANSFORMS_DECOMPOSE_ATTENTION_H

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Emitter.h"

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

  /// One element of each term and mask; null if it is absent.
  using Elements = AttentionOperands;

  /// What the keys that a mask hides score, and what the others do.
  enum class Scores {
    Visible, ///< -infinity, and the formula's score.
    All,     ///< What a fill or a penalty gives them, and the formula's score.
    Own,     ///< All keys have the score that a score function is given.
    Hidden   ///< 0, and -infinity unless a bias of -infinity hides them: the scores of a mean.
  };

  struct Softmax {
    Value queries, keys;
    Value dots, visibleScores; ///< [B, H, Sq, Sk]
    Value weights;             ///< [B, H, Sq, Sk], relative to the greater of peak and sink.
    Value factors;             ///< [B, H, Sq, Sk], by which dropout multiplies; null without it.
    Value counted;             ///< [B, H, Sq, Sk] of i1: the key is visible, or has a weight.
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

  /// [B, H, Sq, Sk] of i1.
  Value flags(ArrayRef<Access> inputs, function_ref<Value(ValueRange)> body);

  Value densify(StringRef name);
  Value dequantize(StringRef name, StringRef scaleName);
  Access accessOptional(const View &view);
  Value writeResult(OpResult result, Value dense);

  Value scale();
  Value offset(const Elements &elements);
  Value applyCap(Value scaledDot);
  Value addTerms(Value product, const Elements &elements);
  Value hiddenScore(Value own, const Elements &elements);
  Value isVisible(const Elements &elements);
  SmallVector<Value> getFunctionArguments(Value score);
  Value applyFunction(Value function, Value score);
  Value roundLow(Value score);
  Value computeScores(Value dots, Scores which);
  Value rowPeaks(Value scores);
  Value dropoutFactors(Value peaks);
  Softmax softmax();
  Value probabilities(const Softmax &rows);
  Value emptyRow(Value sink);

  Value dotRows(Value queryRows, Value keyRows);
  Value sumRows(Loop over, Value weights, Value counted, Value rows, Extent width);
  Value applyDropout(const Softmax &rows, Value matrix);
  Value passThroughFunction(Value gradScores, Value arguments);
  Value gradBias(AttentionGradOp gradient, Value gradScores);

  Emitter &emit;
};

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_DECOMPOSE_ATTENTION_H
