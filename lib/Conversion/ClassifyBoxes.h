// A mask function over a whole box of queries and keys at once, in interval arithmetic.
#ifndef FLASH_LIB_CONVERSION_CLASSIFYBOXES_H
#define FLASH_LIB_CONVERSION_CLASSIFYBOXES_H

#include "FunctionFrame.h"

namespace mlir::flash {

/// Emits the body of `classify` in flashrt/functions.h, and returns its result. `box` holds that
/// function's arguments from b on, as indices.
Value emitClassification(Emitter &emit, FunctionFrame &frame, Value visible, ValueRange box);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_CLASSIFYBOXES_H
