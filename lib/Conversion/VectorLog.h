// The logarithm in ops that LLVM vectorises. Its own intrinsic becomes a call for each element.
#ifndef FLASH_LIB_CONVERSION_VECTORLOG_H
#define FLASH_LIB_CONVERSION_VECTORLOG_H

#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// Both take f32, and are right to a few units in the last place.
Value emitLog(Emitter &emit, Value x);
Value emitLog1p(Emitter &emit, Value x);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_VECTORLOG_H
