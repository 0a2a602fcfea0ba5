// Gives a graph one entry point, with a calling convention that does not depend on its types.
#ifndef FLASH_RUNNER_CODEGEN_ENTRY_H
#define FLASH_RUNNER_CODEGEN_ENTRY_H

#include "flash/Runner/Executable.h"

namespace mlir::flash::runner {

/// What lowerGraph() names the function to run.
inline constexpr llvm::StringLiteral kGraphName = "flash_graph";

struct LoweredGraph {
  /// In the LLVM dialect. Its only public function takes and returns row-major memrefs.
  OwningOpRef<ModuleOp> module;
  Signature signature;
};

/// Lowers a copy of `module`. Problems go to the context's diagnostics.
FailureOr<LoweredGraph> lowerGraph(ModuleOp module, const CompileOptions &options);

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_CODEGEN_ENTRY_H
