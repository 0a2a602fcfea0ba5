// Emits the code that fills in a flashrt_attention_params. Offsets and types come from the C
// header itself, so the two cannot drift apart.
#ifndef FLASH_LIB_CONVERSION_PARAMSWRITER_H
#define FLASH_LIB_CONVERSION_PARAMSWRITER_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"
#include "flashrt/flashrt.h"

namespace mlir::flash {

/// Where a call runs. `stream` is a pointer and `workspace` a memref of bytes; both may be null.
struct Launch {
  flashrt_device device;
  Value stream, workspace;
  Value functions; ///< Points at a flashrt_functions, if the op has any.
};

/// A C struct that the compiled code fills in. It starts as zeros, and offsets count bytes.
class StructBuilder {
public:
  virtual ~StructBuilder() = default;

  virtual void store(size_t offset, Value scalar) = 0;

  /// Has a pointer refer to the array's first element, and returns the array's strides.
  virtual SmallVector<OpFoldResult> pointAt(size_t offset, Value array) = 0;
};

/// Fills in a flashrt_attention_params for an op whose results all have destinations.
void writeParams(Emitter &emit, StructBuilder &into, const AttentionCall &call,
                 const Launch &launch);

/// Fills in a flashrt_attention_gradients likewise.
void writeGradients(Emitter &emit, StructBuilder &into, const AttentionCall &call);

/// The runtime's number for `cpu`, `cuda` or `reference`. Emits an error for any other name.
FailureOr<flashrt_device> parseDevice(MLIRContext *context, StringRef name);

/// Describes an op on memrefs in structs on the stack. Returns pointers to them, as the runtime
/// takes them: the parameters, and for flash.attention_grad then the gradients.
SmallVector<Value, 2> emitParams(Emitter &emit, Operation *op, const Launch &launch);

/// The same for the one struct of flash.cache_append, flash.unpad or flash.pad. The runtime must be
/// able to move the latter two's tokens.
Value emitAppendParams(Emitter &emit, CacheAppendOp op, const Launch &launch, bool validates);
Value emitPaddingParams(Emitter &emit, Operation *op, const Launch &launch, bool validates);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_PARAMSWRITER_H
