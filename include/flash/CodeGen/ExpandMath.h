// Rewrites the scalar arithmetic that LLVM lacks or cannot vectorise.
#ifndef FLASH_CODEGEN_EXPANDMATH_H
#define FLASH_CODEGEN_EXPANDMATH_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::flash {

/// With `inlineFunctions`, exp, tanh and erf become polynomials, in place of calls to libm. The
/// dialects arith, func, llvm and math must be loaded.
void expandMath(ModuleOp module, bool inlineFunctions);

} // namespace mlir::flash

#endif // FLASH_CODEGEN_EXPANDMATH_H
