// Rewrites of flash ops on tensors.
#ifndef FLASH_TRANSFORMS_PASSES_H
#define FLASH_TRANSFORMS_PASSES_H

#include "flash/Dialect/AttentionInterface.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flash {

/// What the user needs of the results at padded positions.
enum class PaddedRows { Keep, Zero };

/// How options spell PaddedRows.
inline llvm::cl::ValuesClass paddedRowsValues() {
  return llvm::cl::values(
      clEnumValN(PaddedRows::Keep, "keep", "Keep every result"),
      clEnumValN(PaddedRows::Zero, "zero", "Results at padded positions are ignored"));
}

/// What the pools of a paged cache hold.
enum class CacheType { Same, I8, F8E4M3FN };

inline llvm::cl::ValuesClass cacheTypeValues() {
  return llvm::cl::values(
      clEnumValN(CacheType::Same, "same", "The type of the model's keys"),
      clEnumValN(CacheType::I8, "i8", "int8, with a scale for each token and head"),
      clEnumValN(CacheType::F8E4M3FN, "f8E4M3FN", "FP8, with a scale for each token and head"));
}

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flash/Transforms/Passes.h.inc"

/// Replaces any flash op on tensors with upstream ops. On memrefs, fails with an error.
LogicalResult decompose(RewriterBase &rewriter, Operation *op);

/// Gives every flash op linalg's AggregatedOpInterface, through which other passes reach the same.
void registerDecompositionModels(DialectRegistry &registry);

/// Repeats the key and value heads of `op`, in place, until they match the query heads. Fails
/// silently, and changes nothing, if the counts are dynamic, the op is on memrefs, or it is a
/// gradient with destinations for keys or values.
LogicalResult expandKv(RewriterBase &rewriter, Operation *op);

/// Lets one-shot bufferization handle every flash op.
void registerBufferizationModels(DialectRegistry &registry);

} // namespace mlir::flash

#endif // FLASH_TRANSFORMS_PASSES_H
