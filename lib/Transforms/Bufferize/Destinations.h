// The tensors that attention writes its results into.
#ifndef FLASH_LIB_TRANSFORMS_BUFFERIZE_DESTINATIONS_H
#define FLASH_LIB_TRANSFORMS_BUFFERIZE_DESTINATIONS_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::flash {

/// The operand whose buffer holds the result of a flash op, or null if it needs a new one.
OpOperand *getDestination(OpResult result);

/// Whether attention may leave some of this result's destination as it was: packed tokens that no
/// sequence owns, or the gradient of a bias past the bounds. That of a capture is added to it.
bool isPartlyWritten(OpResult result);

/// Replaces attention with an op that has a destination for each result, cleared where the op may
/// not write. Once bufferization has begun, `allocate`: a tensor.empty then has no known layout.
void addDestinations(RewriterBase &rewriter, Operation *op, bool allocate);

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_BUFFERIZE_DESTINATIONS_H
