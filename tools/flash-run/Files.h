// The arrays that flash-run reads and the files that it writes.
#ifndef FLASH_RUN_FILES_H
#define FLASH_RUN_FILES_H

#include "flash/Host/Array.h"

#include <functional>

namespace mlir::flash {

/// Reads argument `number` of the graph as `type`, with a note if its elements must be converted.
llvm::Expected<Array> readArgument(llvm::StringRef path, const ArrayType &type, size_t number);

struct OutputFile {
  std::string path;
  std::function<void(llvm::raw_ostream &)> write;
};

/// Writes every file, or replaces none.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

} // namespace mlir::flash

#endif // FLASH_RUN_FILES_H
