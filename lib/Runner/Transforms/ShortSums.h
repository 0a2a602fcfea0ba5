// Sums of f16 and bf16, which stall once a term is below half a unit of their last place.
#ifndef FLASH_RUNNER_TRANSFORMS_SHORTSUMS_H
#define FLASH_RUNNER_TRANSFORMS_SHORTSUMS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::flash::runner {

/// Makes `op`, which is on buffers, keep each such sum in f32 and round it once, as the BLAS does.
/// May replace `op`.
void widenShortSums(linalg::LinalgOp op);

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_SHORTSUMS_H
