// What --flash-pipeline needs in order to go past tensors: a compiler for the rest of the graph.
// The core has none. The CPU runner supplies one, in the builds that include it.
#ifndef FLASH_PIPELINES_LOWERING_H
#define FLASH_PIPELINES_LOWERING_H

#include "llvm/Support/Compiler.h"

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace mlir::flash {

/// The stages, in the order in which they run. Flash's own passes go between them.
struct Lowering {
  void (*checkLimits)(OpPassManager &);
  void (*optimizeTensors)(OpPassManager &);
  void (*placeResults)(OpPassManager &);
  void (*bufferize)(OpPassManager &);
  void (*lowerToLLVM)(OpPassManager &, bool optimize);

  /// Makes the stages available by name.
  void (*registerPasses)();
};

/// Its address is null unless a definition is linked.
extern "C" LLVM_ATTRIBUTE_WEAK const Lowering flash_lowering;

} // namespace mlir::flash

#endif // FLASH_PIPELINES_LOWERING_H
