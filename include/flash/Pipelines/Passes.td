#ifndef FLASH_PIPELINES_PASSES_TD
#define FLASH_PIPELINES_PASSES_TD

include "mlir/Pass/PassBase.td"

def ImportPass : Pass<"flash-host-import", "ModuleOp"> {
  let summary = "Convert TOSA to linalg, and leftover unsigned types to signless ones";
}

#endif // FLASH_PIPELINES_PASSES_TD
