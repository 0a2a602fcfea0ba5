// Inlining as a step of Flash's pipelines.
#ifndef FLASH_SUPPORT_INLINER_H
#define FLASH_SUPPORT_INLINER_H

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::flash {

/// Upstream's inliner, without the canonicalization that it runs on each function by default.
inline std::unique_ptr<Pass> createPlainInlinerPass() {
  return createInlinerPass(/*opPipelines=*/{}, /*defaultPipelineBuilder=*/[](OpPassManager &) {});
}

} // namespace mlir::flash

#endif // FLASH_SUPPORT_INLINER_H
