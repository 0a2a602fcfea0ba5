// Flash ops in the runtime's terms.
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

/// The size of the elements of flash.pad or flash.unpad; nothing if the runtime cannot move tokens
/// of their type or rank.
std::optional<int64_t> findMovedBytes(Operation *op);

} // namespace mlir::flash

#endif // FLASH_DIALECT_PROBLEMKIND_H
