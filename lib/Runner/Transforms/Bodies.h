// What the body of a linalg op computes.
#ifndef FLASH_RUNNER_TRANSFORMS_BODIES_H
#define FLASH_RUNNER_TRANSFORMS_BODIES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::flash::runner {

/// Whether `op` only moves or repeats the elements of its one input, as a fill, a transpose and a
/// broadcast do.
bool isCopy(linalg::LinalgOp op);

/// Whether `op` is a matrix product for the BLAS: a sum of products of two inputs of f32, f16 or
/// bf16, of which one is reused along some axis of the result.
bool isProduct(linalg::LinalgOp op);

/// Whether `op` reads some element of `operand` more than once.
bool isReread(linalg::LinalgOp op, OpOperand &operand);

/// Whether `op` fills its destination with zero.
bool isZeroFill(Operation *op);

/// Whether every result of `map` is a constant plus multiples of its dimensions.
bool isLinear(AffineMap map);

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_BODIES_H
