// The members of flashrt_ptx, each as a module for compileToPtx(). The op is on memrefs, and has
// the function in question.
#ifndef FLASH_LIB_CONVERSION_PTXFUNCTIONS_H
#define FLASH_LIB_CONVERSION_PTXFUNCTIONS_H

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"

namespace mlir::flash {

OwningOpRef<ModuleOp> writePtxScore(const AttentionCall &call);
OwningOpRef<ModuleOp> writePtxScoreGradient(const AttentionCall &call);
OwningOpRef<ModuleOp> writePtxCaptureGradient(const AttentionCall &call);
OwningOpRef<ModuleOp> writePtxVisible(const AttentionCall &call);
OwningOpRef<ModuleOp> writePtxClassify(const AttentionCall &call);

/// The score function's reads of captures that have a gradient, in the order of their numbers.
SmallVector<ReadOp> findGradientReads(const AttentionCall &call);

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_PTXFUNCTIONS_H
