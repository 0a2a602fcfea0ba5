// The arrays that flash-run reads.
#ifndef FLASH_RUN_FILES_H
#define FLASH_RUN_FILES_H

#include "flash/Host/Array.h"

namespace mlir::flash {

/// Reads argument `number` of the graph as `type`, with a note if its elements must be converted.
llvm::Expected<Array> readArgument(llvm::StringRef path, const ArrayType &type, size_t number);

} // namespace mlir::flash

#endif // FLASH_RUN_FILES_H
