// Follows the token axes of a batch through ops.
#ifndef FLASH_TRANSFORMS_UNPAD_TOKENANALYSIS_H
#define FLASH_TRANSFORMS_UNPAD_TOKENANALYSIS_H

#include "Placement.h"

#include "flash/Analysis/ElementAnalysis.h"
#include "flash/Dialect/Layout.h"

namespace mlir::flash::unpad {

/// The proof that an op computes each token of its results from that token alone.
struct Tokenwise {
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

  SmallVector<Operand, 3> operands;
  SmallVector<Placement, 1> results;
  int batchLoop = 0, sequenceLoop = 0; ///< Of a linalg op.
};

/// Answers hold for the ops of one block, for as long as they do not change.
class TokenAnalysis {
public:
  explicit TokenAnalysis(Block &block) : elements(block) {}

  ElementAnalysis &getElements() { return elements; }

  /// The placement of an operand or result of dense attention.
  Placement place(Value tensor, Batch &batch, Layout layout);

  /// Notes that the tensor's token dimensions have the sizes of its batch.
  void learnSizes(Value tensor, const Placement &placement);

  /// Whether `op` works token by token, given the placement of one of its operands or results.
  std::optional<Tokenwise> match(Operation *op, Value known, const Placement &placement);

  /// Whether two tensors are computed, token by token, from the same data (Proofs.cpp).
  bool haveOneTokenAxis(Value x, const Placement &inX, Value y, const Placement &inY);

  /// Whether the tensor is zero at padded positions, as after a product with the mask (Proofs.cpp).
  bool isZeroAtPadding(Value tensor, const Placement &placement);

  /// How many positions, at the start and at the end of each sequence, cover all that a slice
  /// reads. One of the two is zero (Proofs.cpp).
  std::optional<std::pair<int64_t, int64_t>> findEndsRead(Operation *op, const Placement &source);

  /// Grows with the place in the block where a value is defined; 0 outside it.
  unsigned placeOf(Value value) const { return elements.placeOf(value); }

private:
  int64_t staticSize(Value tensor, unsigned dim);
  Placement place(Value tensor, const Placement &like, int batchDim, int sequenceDim);
  Placement placeReshaped(Value to, Value from, const Placement &inFrom);

  std::optional<Tokenwise> matchLinalg(linalg::LinalgOp op, Value known, const Placement &at);
  std::optional<Tokenwise> matchReshape(Operation *op, Value known, const Placement &at);
  std::optional<Tokenwise> matchSlice(Operation *op, Value known, const Placement &at);
  std::optional<Tokenwise> matchAlike(Operation *op, const Placement &at);
  bool spansTokens(Operation *slice, Value whole, const Placement &inWhole);

  ElementAnalysis elements;
};

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_TOKENANALYSIS_H
