// The C header of a graph that is compiled ahead of time.
#ifndef FLASH_RUNNER_CODEGEN_CHEADER_H
#define FLASH_RUNNER_CODEGEN_CHEADER_H

#include "flash/Runner/Executable.h"

namespace mlir::flash::runner {

struct HeaderOptions {
  StringRef name;
  StringRef cpu;
  StringRef libraries;
  /// Whether the header defines NAME_host_alloc and its siblings, in place of libflashhost's.
  bool standsAlone = false;
  /// Whether other ranks must hear of a failure.
  bool hasRanks = false;
};

/// Wraps the object's NAME_on_words in functions with C's types.
std::string writeHeader(const Signature &signature, const HeaderOptions &options);

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_CODEGEN_CHEADER_H
