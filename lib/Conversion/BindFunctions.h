// The caller's side of compiled functions: the flashrt_functions and its context, before a call,
// and what the functions have left there, after it.
#ifndef FLASH_LIB_CONVERSION_BINDFUNCTIONS_H
#define FLASH_LIB_CONVERSION_BINDFUNCTIONS_H

#include "CompileFunctions.h"

namespace mlir::flash {

class BoundFunctions {
public:
  /// Emits the structs on the stack. The op is on memrefs, and has functions.
  BoundFunctions(Emitter &emit, FunctionCompiler &compiler, Operation *op);

  Value getPointer() const { return functions; }

  /// Adds up the gradients of captures, and stops the program if a function went wrong.
  void finish();

private:
  void storeWord(int word, Value value);
  Value addressOf(Value buffer);
  void describeCaptures();
  void allocateSums();

  Emitter &emit;
  const AttentionCall call;
  Value context, functions;
  SmallVector<Value> partialSums; ///< For each capture with a gradient.
};

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_BINDFUNCTIONS_H
