// What the passes after bufferization expect of their input.
#ifndef FLASH_RUNNER_TRANSFORMS_REQUIREBUFFERS_H
#define FLASH_RUNNER_TRANSFORMS_REQUIREBUFFERS_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Operation.h"

namespace mlir::flash::runner {

/// Fails, with an error, at the first op that gives a tensor.
inline LogicalResult requireBuffers(Operation *root) {
  const WalkResult found = root->walk([](Operation *op) -> WalkResult {
    if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
      return op->emitOpError("is still on tensors; run --flash-host-bufferize first");
    return WalkResult::advance();
  });
  return failure(found.wasInterrupted());
}

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_REQUIREBUFFERS_H
