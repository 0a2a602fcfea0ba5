// The caller's side of compiled functions: a flashrt_functions and its captures, on the stack.
#ifndef FLASH_LIB_CONVERSION_BINDFUNCTIONS_H
#define FLASH_LIB_CONVERSION_BINDFUNCTIONS_H

#include "flash/Conversion/FunctionCompiler.h"

namespace mlir::flash {

/// Returns a pointer to the struct. The op is on memrefs, and has functions.
FailureOr<Value> bindFunctions(Emitter &emit, FunctionCompiler &compiler, Operation *op,
                               flashrt_device device);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_BINDFUNCTIONS_H
