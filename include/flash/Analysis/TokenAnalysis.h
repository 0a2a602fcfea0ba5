// Follows an axis that counts tokens through the ops that work token by token.
#ifndef FLASH_ANALYSIS_TOKENANALYSIS_H
#define FLASH_ANALYSIS_TOKENANALYSIS_H

#include "flash/Analysis/ElementAnalysis.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::flash {

/// Where a tensor counts positions, or sequences. Exporters merge such an axis with its neighbours
/// around matrix products, so it may be only part of a dimension, which is then
/// [outer, length, inner] in row-major order. For the positions of B sequences of length S:
///
///   tensor        dim   outer   inner
///   [B, S, D]     1     1       1
///   [B * S, D]    0     B       1
///   [S * B, D]    0     1       B
struct TokenAxis {
  int dim = 0;
  Expr outer = nullptr, length = nullptr, inner = nullptr;

  bool isWholeDim() const { return outer->isInteger(1) && inner->isInteger(1); }

  /// The same axis, in another dimension of the same size.
  TokenAxis at(int other) const { return {other, outer, length, inner}; }

  /// Within one tensor the length follows from the rest, however it is spelled.
  bool operator==(const TokenAxis &other) const {
    return dim == other.dim && outer == other.outer && inner == other.inner;
  }
};

/// The proof that an op computes what its results hold at each index of an axis from what its
/// operands hold at that index. So it can run on any selection of the tokens.
struct Tokenwise {
  /// One for each operand; nothing for those that all tokens share, such as weights and scalars.
  SmallVector<std::optional<TokenAxis>, 3> operands;
  SmallVector<TokenAxis, 1> results;

  /// Of a linalg op: the loop that runs along the axis's dimension.
  int loop = 0;
};

/// Unpadding follows two axes with this, the sequences and their positions. Sequence parallelism
/// follows the positions alone.
///
/// Answers hold for the ops in a block, nested ones too, for as long as they do not change.
class TokenAnalysis {
public:
  explicit TokenAnalysis(Block &block);

  ElementAnalysis &getElements() { return elements; }

  /// As ElementAnalysis::restart.
  void restart(ElementAnalysis::Premises premises);

  /// The axis that is all of one dimension.
  TokenAxis getAxis(Value tensor, int dim);

  /// Whether `op` works token by token, given the axis in one of its operands or results.
  std::optional<Tokenwise> follow(Operation *op, Value known, const TokenAxis &axis);

private:
  void learnSizes(Operation *attention);
  std::optional<TokenAxis> reshape(const TokenAxis &axis, ArrayRef<Expr> from, ArrayRef<Expr> to);
  std::optional<Tokenwise> followReshape(Operation *op, Value known, const TokenAxis &axis);
  std::optional<Tokenwise> followSlice(Operation *op, Value whole, Value part, Value known,
                                       const TokenAxis &axis);

  ElementAnalysis elements;
};

/// The ops in the body that read the op's own loop counters. Whoever runs the op on a selection of
/// the tokens must give those of the token loop their old values.
SmallVector<linalg::IndexOp> getIndexOps(linalg::LinalgOp op);

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_TOKENANALYSIS_H
