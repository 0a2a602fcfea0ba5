// f8E4M3FN, which LLVM can only store.
#ifndef FLASH_LIB_CODEGEN_FLOAT8_H
#define FLASH_LIB_CODEGEN_FLOAT8_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::flash {

/// Spells out, on integers, the conversions of a scalar to wider floats and from f32.
void populateFloat8Expansions(RewritePatternSet &patterns);

} // namespace mlir::flash

#endif // FLASH_LIB_CODEGEN_FLOAT8_H
