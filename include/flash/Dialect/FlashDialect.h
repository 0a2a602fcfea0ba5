// The flash dialect and its attributes.
#ifndef FLASH_DIALECT_FLASHDIALECT_H
#define FLASH_DIALECT_FLASHDIALECT_H

#include "flash/Dialect/Layout.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"

#include "flash/Dialect/FlashDialect.h.inc"
#include "flash/Dialect/FlashEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "flash/Dialect/FlashAttributes.h.inc"

namespace mlir::flash {

/// Whether the kind gives hidden keys a finite score, from a number that comes with it.
bool takesHiddenScore(EmptyRows kind);

} // namespace mlir::flash

#endif // FLASH_DIALECT_FLASHDIALECT_H
