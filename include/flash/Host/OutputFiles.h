// Writing files so that a failure spares the older ones.
#ifndef FLASH_HOST_OUTPUTFILES_H
#define FLASH_HOST_OUTPUTFILES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <functional>

namespace mlir::flash {

struct OutputFile {
  std::string path; ///< "-" is standard output.
  std::function<void(llvm::raw_ostream &)> write;
};

/// Writes every file, or replaces none.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

} // namespace mlir::flash

#endif // FLASH_HOST_OUTPUTFILES_H
