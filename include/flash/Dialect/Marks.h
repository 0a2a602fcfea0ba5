// The attributes that a function's arguments and results may carry.
#ifndef FLASH_DIALECT_MARKS_H
#define FLASH_DIALECT_MARKS_H

#include "llvm/ADT/StringRef.h"

namespace mlir::flash {

/// On an argument or result: the axis of which each rank holds only its slice.
inline constexpr llvm::StringLiteral kSequenceAxisAttrName = "flash.sequence_axis";

/// On an argument: the stream and the workspace of the function's attention on device buffers.
inline constexpr llvm::StringLiteral kStreamAttrName = "flash.stream";
inline constexpr llvm::StringLiteral kWorkspaceAttrName = "flash.workspace";

} // namespace mlir::flash

#endif // FLASH_DIALECT_MARKS_H
