// An op's score and mask functions travel through a framework's graph as text. So they are part of
// any key that the framework caches the graph by, and a process that finds the graph in a cache can
// compile them without having seen the model.
#ifndef FLASH_BRIDGE_FUNCTIONS_H
#define FLASH_BRIDGE_FUNCTIONS_H

#include "flash/Dialect/AttentionShape.h"
#include "flashrt/functions.h"

namespace mlir::flash::bridge {

/// A function around an op that has nothing but these functions. It takes contiguous captures of
/// any size, so layers and lengths share one text.
std::string writeFunctions(const AttentionCall &call);

/// Compiles such a text, once it is parsed, and stores the code in `functions`, which starts as
/// zeros. The code lasts as long as the process. The backward pass names the `differentiated`
/// captures. Gives the types of all captures.
FailureOr<SmallVector<ShapedType>> compileFunctions(ModuleOp module, flashrt_device device,
                                                    std::optional<ArrayRef<int64_t>> differentiated,
                                                    flashrt_functions &functions);

} // namespace mlir::flash::bridge

#endif // FLASH_BRIDGE_FUNCTIONS_H
