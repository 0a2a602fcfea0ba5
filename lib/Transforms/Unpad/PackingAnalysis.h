// Which ops can run on packed tokens, and what else the plan needs proved of them.
#ifndef FLASH_TRANSFORMS_UNPAD_PACKINGANALYSIS_H
#define FLASH_TRANSFORMS_UNPAD_PACKINGANALYSIS_H

#include "Placement.h"

#include "flash/Analysis/TokenAnalysis.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/Layout.h"

namespace mlir::flash::unpad {

/// How an op that works token by token reads its operands, once it runs on packed tokens.
struct PackedTokenwise {
  enum class Role {
    Tokens,      ///< Holds a part for each token.
    PerSequence, ///< Holds a part for each sequence, along `dim`.
    PerPosition, ///< Holds a part for each position, along `dim`: a rotary table, say.
    Shared,      ///< Is the same for all tokens: a weight, say.
    Unread       ///< Gives only a shape.
  };

  struct Operand {
    Role role = Role::Shared;
    Value value;         ///< The op's operand, or the shared tensor that it is a broadcast of.
    Placement placement; ///< For Tokens and Unread.
    AffineMap map;       ///< How a linalg op reads `value`.
    int dim = 0;
  };

  SmallVector<Operand, 3> operands; ///< One for each of the op's.
  SmallVector<Placement, 1> results;
  int batchLoop = 0, sequenceLoop = 0; ///< Of a linalg op.
};

/// Answers hold for the ops of one block, for as long as they do not change.
class PackingAnalysis {
public:
  explicit PackingAnalysis(Block &block) : tokens(block), elements(tokens.getElements()) {}

  ElementAnalysis &getElements() { return elements; }

  /// The placement of an operand or result of dense attention.
  Placement place(Value tensor, Batch &batch, Layout layout);

  /// Whether `op` works token by token, given the placement of one of its operands or results.
  std::optional<PackedTokenwise> match(Operation *op, Value known, const Placement &placement);

  /// Whether two tensors are computed, token by token, from the same data (Proofs.cpp).
  bool haveOneTokenAxis(Value x, const Placement &inX, Value y, const Placement &inY);

  /// Whether the tensor is zero at padded positions, as after a product with the mask (Proofs.cpp).
  bool isZeroAtPadding(Value tensor, const Placement &placement);

  /// How many positions, at the start and at the end of each sequence, cover all that a slice
  /// reads. One of the two is zero (Proofs.cpp).
  std::optional<std::pair<int64_t, int64_t>> findEndsRead(Operation *op, const Placement &source);

  /// Whether the op's mask function lets a real token see itself (Proofs.cpp).
  bool showsOwnKey(AttentionOp op);

private:
  struct Axes {
    TokenAxis sequences, positions;
  };

  int64_t staticSize(Value tensor, unsigned dim);
  Axes getAxes(Value tensor, const Placement &placement);
  Placement place(Value tensor, Batch &batch, const Axes &axes);
  Placement place(Value tensor, Batch &batch, int batchDim, int sequenceDim, bool sequenceFirst);

  TokenAnalysis tokens;
  ElementAnalysis &elements;
};

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PACKINGANALYSIS_H
