// Gives each rank some heads of an attention op, or of its gradient.
#ifndef FLASH_TRANSFORMS_SEQUENCEPARALLEL_SPREADATTENTION_H
#define FLASH_TRANSFORMS_SEQUENCEPARALLEL_SPREADATTENTION_H

#include "Slicer.h"

#include "flash/Dialect/AttentionShape.h"

namespace mlir::flash::parallel {

/// The results that a rank computed for its own heads, by the whole value that each stands for. A
/// gradient in the same function reads these, with no exchange.
using OwnHeads = DenseMap<Value, Value>;

/// Why every rank must compute all of the op; empty if it can be spread.
std::string findObstacle(const AttentionCall &call);

void spreadAttention(Slicer &slicer, OwnHeads &ownHeads, Operation *op);

} // namespace mlir::flash::parallel

#endif // FLASH_TRANSFORMS_SEQUENCEPARALLEL_SPREADATTENTION_H
