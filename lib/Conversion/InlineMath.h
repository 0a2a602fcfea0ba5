// Logarithms, powers and sines in plain arithmetic without branches. LLVM would make each a call of
// the C library, which it cannot vectorise and which a GPU does not have.
#ifndef FLASH_LIB_CONVERSION_INLINEMATH_H
#define FLASH_LIB_CONVERSION_INLINEMATH_H

#include "mlir/IR/Operation.h"

namespace mlir::flash {

/// Replaces those ops under `root`, if they have at most 32 bits. The results are right to a few
/// units in the last place for every argument, and treat infinities and NaN as the library does.
void inlineMath(Operation *root);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_INLINEMATH_H
