// Weights that lie in a safetensors file, and not in the graph's text. flash-export writes:
//
//   module attributes {flash.weights = {digest = "9f86...", file = "/models/weights.safetensors"}}
//     %w = arith.constant dense_resource<lm_head.weight> : tensor<50257x768xf32>
//
// To any MLIR that is a graph whose resources have been elided.
#ifndef FLASH_SUPPORT_WEIGHTSFILE_H
#define FLASH_SUPPORT_WEIGHTSFILE_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::flash {

inline constexpr llvm::StringLiteral kWeightsAttrName = "flash.weights";

/// Gives each resource that has no elements the tensor of its name in the module's weights file.
/// The file is mapped, for as long as the context lives. It is looked for beside the file that the
/// module was read from, and then at the path that the module names, which is brought up to date.
///
/// Does nothing for a module that names no file, or that has all its elements.
LogicalResult mapWeights(ModuleOp module);

/// The path that the module names, or nothing.
StringRef getWeightsPath(ModuleOp module);

} // namespace mlir::flash

#endif // FLASH_SUPPORT_WEIGHTSFILE_H
