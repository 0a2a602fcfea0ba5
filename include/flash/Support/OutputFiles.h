// Writing files without losing any. What happens depends on what the path leads to:
//
//   nothing, or a regular file     a draft is written beside it, and then renamed
//   a symbolic link                the same for what it points to, which need not exist yet
//   a pipe or a device             it is opened and written
//   "-", /dev/stdout, /dev/fd/N    the open descriptor is written
#ifndef FLASH_SUPPORT_OUTPUTFILES_H
#define FLASH_SUPPORT_OUTPUTFILES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <functional>

namespace mlir::flash {

struct OutputFile {
  std::string path;
  std::function<void(llvm::raw_ostream &)> write;
};

/// Writes every file, or replaces none. A file that is replaced keeps its permissions.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

/// Fails if writeFiles() would refuse these paths: if two are one file, by any spelling or link, or
/// if one is read-only or a ProtectedFile. This lets a tool refuse before it does its work.
llvm::Error checkOutputPaths(llvm::ArrayRef<std::string> paths);

/// While it lives, nothing in the process replaces this file through writeFiles(), or writes any
/// file twice. That is how a tool keeps a pass, whose options it does not see, from losing one.
class ProtectedFile {
public:
  /// `role` completes "it is also ...". The path "-" is standard input.
  ProtectedFile(std::string path, std::string role);
  ProtectedFile(const ProtectedFile &) = delete;
  ProtectedFile &operator=(const ProtectedFile &) = delete;
  ~ProtectedFile();

  const std::string path, role;
};

} // namespace mlir::flash

#endif // FLASH_SUPPORT_OUTPUTFILES_H
