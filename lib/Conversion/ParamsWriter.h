// Emits the code that fills in a flashrt_attention_params. Offsets and types come from the C
// header itself, so the two cannot drift apart.
#ifndef FLASH_LIB_CONVERSION_PARAMSWRITER_H
#define FLASH_LIB_CONVERSION_PARAMSWRITER_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Transforms/Emitter.h"
#include "flashrt/flashrt.h"

namespace mlir::flash {

/// Where a call runs. `stream` is a pointer and `workspace` a memref of bytes; both may be null.
struct Launch {
  flashrt_device device;
  Value stream, workspace;
};

/// Describes an op on memrefs in a struct on the stack, and returns a pointer to it.
Value emitParams(Emitter &emit, AttentionOpInterface op, const Launch &launch);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_PARAMSWRITER_H
