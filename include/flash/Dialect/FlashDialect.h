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

#endif // FLASH_DIALECT_FLASHDIALECT_H
