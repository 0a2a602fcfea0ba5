// Emits the code that fills in a flashrt_attention_params. Offsets and types come from the C
// header itself, so the two cannot drift apart.
#ifndef FLASH_LIB_CONVERSION_PARAMSWRITER_H
#define FLASH_LIB_CONVERSION_PARAMSWRITER_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Emitter.h"
#include "flashrt/flashrt.h"

namespace mlir::flash {

/// Where a call runs. `stream` is a pointer and `workspace` a memref of bytes; both may be null.
struct Launch {
  flashrt_device device;
  Value stream, workspace;
};

/// Describes an op on memrefs in structs on the stack. Returns pointers to them, as the runtime
/// takes them: the parameters, and for flash.attention_grad then the gradients.
SmallVector<Value, 2> emitParams(Emitter &emit, Operation *op, const Launch &launch);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_PARAMSWRITER_H
