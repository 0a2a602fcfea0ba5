// Dense, packed and paged attention, and its gradient.
#ifndef FLASH_DIALECT_ATTENTIONOPS_H
#define FLASH_DIALECT_ATTENTIONOPS_H

#include "flash/Dialect/AttentionInterface.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#define GET_OP_CLASSES
#include "flash/Dialect/AttentionOps.h.inc"

namespace mlir::flash {

/// Creates the dense, packed or paged op, whichever the operands call for. A result has the type of
/// its destination, or else takes its sizes from the query and its width from the value.
AttentionOpInterface createAttention(OpBuilder &builder, Location loc,
                                     const AttentionOperands &operands,
                                     const AttentionOptions &options);

} // namespace mlir::flash

#endif // FLASH_DIALECT_ATTENTIONOPS_H
