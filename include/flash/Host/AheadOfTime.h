// Compiles a graph for a C program that runs without MLIR.
#ifndef FLASH_HOST_AHEADOFTIME_H
#define FLASH_HOST_AHEADOFTIME_H

#include "flash/Host/Executable.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::flash {

struct CompiledGraph {
  /// An object file, weights included.
  std::unique_ptr<llvm::MemoryBuffer> object;
  /// A C header that declares NAME_run and NAME_free.
  std::string header;
  /// The linker's flags. They name libflashhost only if the graph has products outside attention.
  std::string libraries;
};

/// `name` is a C identifier that starts each symbol. Problems go to the context's diagnostics.
FailureOr<CompiledGraph> compileAheadOfTime(ModuleOp module, StringRef name,
                                            const CompileOptions &options = {});

} // namespace mlir::flash

#endif // FLASH_HOST_AHEADOFTIME_H
