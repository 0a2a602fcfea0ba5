// The passes that the host pipeline adds to upstream's.
#ifndef FLASH_HOST_TRANSFORMS_PASSES_H
#define FLASH_HOST_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flash::host {

#define GEN_PASS_DECL
#include "HostPasses.h.inc"

} // namespace mlir::flash::host

#endif // FLASH_HOST_TRANSFORMS_PASSES_H
