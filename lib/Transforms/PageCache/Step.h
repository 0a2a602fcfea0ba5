// The parts of the serving step that are not the decoder's own ops.
#ifndef FLASH_TRANSFORMS_PAGECACHE_STEP_H
#define FLASH_TRANSFORMS_PAGECACHE_STEP_H

#include "Packer.h"

namespace mlir::flash::paging {

/// The step's three lists, and what follows from them (Tables.cpp).
class Tables {
public:
  /// Checks them against each other, and against the arguments that have a row for each token.
  Tables(Emitter &emit, Value starts, Value table, Value lengths, ValueRange perToken,
         std::optional<int64_t> limit, int64_t pageSize);

  Rows getTokens() const { return {tokenCount, positions}; }
  Rows getLastTokens();

  /// The table, in which the entries that this window has left behind name a page that is held.
  Value getTable(std::optional<int64_t> window);

  Value starts, lengths;
  Value pasts;   ///< How many tokens each sequence had before the step.
  Value longest; ///< The most new tokens of any sequence.

private:
  Emitter &emit;
  Value table, sequenceCount, tokenCount, positions;
  int64_t pageSize;
  DenseMap<int64_t, Value> windowTables;
};

/// The clauses of a paged op that computes what a layer's attention does (Clauses.cpp).
struct Clauses {
  LogicalResult derive(AttentionOp attention, Decoder &decoder, Packer &packer, Emitter &emit,
                       const Tables &tables);

  AttentionOperands operands;
  AttentionOptions options;
  Region functions;
  Expr queryFactor = nullptr; ///< In f32: a scale that differs from token to token.
};

/// Has the step check `condition` for each token, as far as it still applies (Assertions.cpp).
LogicalResult requireForEachToken(Expr condition, StringRef message, Operation *user,
                                  Decoder &decoder, Packer &packer, Emitter &emit);

/// The remark for something, such as "a result", that has no packed form.
LogicalResult refuse(Decoder &decoder, const Packed &refusal, Location loc, const Twine &what);

} // namespace mlir::flash::paging

#endif // FLASH_TRANSFORMS_PAGECACHE_STEP_H
