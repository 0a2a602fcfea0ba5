// Gives a graph one entry point, with a calling convention that does not depend on its types.
#ifndef FLASH_RUNNER_CODEGEN_ENTRY_H
#define FLASH_RUNNER_CODEGEN_ENTRY_H

#include "flash/Runner/Executable.h"

namespace mlir::flash::runner {

/// What lowerGraph() names the function to run.
inline constexpr llvm::StringLiteral kGraphName = "flash_graph";

/// A copy of `module` in the LLVM dialect, whose only public function takes and returns the entry's
/// values as row-major memrefs. Null after reporting an error.
OwningOpRef<ModuleOp> lowerGraph(ModuleOp module, const CompileOptions &options);

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_CODEGEN_ENTRY_H
