// What an op may do to memory.
#ifndef FLASH_RUNNER_TRANSFORMS_EFFECTS_H
#define FLASH_RUNNER_TRANSFORMS_EFFECTS_H

#include "SupportCalls.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::flash::runner {

/// Whether `root`, or an op inside it, may have one of the effects. An op that does not state its
/// effects may have any: a call of the runtime reaches buffers through addresses stored earlier.
/// Checks, which can only stop the graph, have none.
template <typename... Effects>
bool mayHaveEffect(Operation *root) {
  const auto visit = [](Operation *op) {
    if (auto call = dyn_cast<LLVM::CallOp>(op);
        isa<cf::AssertOp>(op) || (call && call.getCallee() == kFailName))
      return WalkResult::advance();
    const bool may = isa<MemoryEffectOpInterface>(op)
                         ? (hasEffect<Effects>(op) || ...)
                         : !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
    return may ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(visit).wasInterrupted();
}

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_EFFECTS_H
