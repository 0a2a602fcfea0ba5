// Attention or its gradient in the terms of the runtime's table of kernels.
#ifndef FLASH_DIALECT_PROBLEMKIND_H
#define FLASH_DIALECT_PROBLEMKIND_H

#include "flash/Dialect/AttentionShape.h"
#include "flashrt/capabilities.h"

namespace mlir::flash {

/// The runtime's name for the element type of any operand.
flashrt_dtype getDtype(Type element);

/// What is dynamic is taken at its most awkward: heads are grouped, and a width is odd. Whether
/// such a width is too large is found at run time.
flashrt::ProblemKind getProblemKind(const AttentionCall &call);
flashrt::ProblemKind getProblemKind(Operation *op);

} // namespace mlir::flash

#endif // FLASH_DIALECT_PROBLEMKIND_H
