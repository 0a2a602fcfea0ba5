// Ops that give a slice of their result from slices of their operands.
#ifndef FLASH_PARALLEL_TOKENWISE_H
#define FLASH_PARALLEL_TOKENWISE_H

#include "Ranks.h"

namespace mlir::flash::parallel {

/// Where an op's tensors hold their tokens.
struct Tokenwise {
  SmallVector<std::optional<TokenAxis>> operands; ///< Nothing for one that is needed whole.
  SmallVector<TokenAxis, 1> results;
  unsigned loop = 0; ///< Of a linalg op.
};

/// Whether `op` works token by token, given the axis of one of its operands or results.
std::optional<Tokenwise> matchTokenwise(Operation *op, Value known, TokenAxis axis);

/// The op on `operands`, which are sliced as the match says, from sequences of `length` tokens.
Operation *cloneOnSlices(RankEmitter &emit, Operation *op, const Tokenwise &match,
                         ValueRange operands, Value length);

} // namespace mlir::flash::parallel

#endif // FLASH_PARALLEL_TOKENWISE_H
