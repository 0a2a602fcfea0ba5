// Runs an op that works token by token on one rank's slice.
#ifndef FLASH_TRANSFORMS_SEQUENCEPARALLEL_SLICETOKENWISE_H
#define FLASH_TRANSFORMS_SEQUENCEPARALLEL_SLICETOKENWISE_H

#include "Ranks.h"

namespace mlir::flash::parallel {

/// The op on `operands`, which are sliced as the match says. `sizes` are those of the axis in its
/// first result.
Operation *cloneOnSlices(RankEmitter &emit, Operation *op, const Tokenwise &match,
                         ValueRange operands, const AxisSizes &sizes);

} // namespace mlir::flash::parallel

#endif // FLASH_TRANSFORMS_SEQUENCEPARALLEL_SLICETOKENWISE_H
