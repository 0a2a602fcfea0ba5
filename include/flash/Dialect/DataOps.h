// The data movement around attention: unpadding, repeated heads, merging and the paged cache.
#ifndef FLASH_DIALECT_DATAOPS_H
#define FLASH_DIALECT_DATAOPS_H

#include "flash/Dialect/FlashDialect.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#define GET_OP_CLASSES
#include "flash/Dialect/DataOps.h.inc"

#endif // FLASH_DIALECT_DATAOPS_H
