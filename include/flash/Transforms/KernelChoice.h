// What --flash-legalize would make of an op, for those who must know beforehand.
#ifndef FLASH_TRANSFORMS_KERNELCHOICE_H
#define FLASH_TRANSFORMS_KERNELCHOICE_H

#include "flashrt/capabilities.h"

#include <string>

namespace mlir {
class Operation;
} // namespace mlir

namespace mlir::flash {

/// The kernel that attention or its gradient reaches, or else why it is decomposed.
struct KernelChoice {
  std::string kernel, obstacle;
  bool storesFunctions = false; ///< They become a dense mask or bias.
};

KernelChoice chooseKernel(Operation *op, flashrt::Target target);

} // namespace mlir::flash

#endif // FLASH_TRANSFORMS_KERNELCHOICE_H
