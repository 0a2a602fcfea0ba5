// Rebuilds the decoder's values in the step, as they are asked for. With B sequences of n tokens:
//
//   in the decoder                         in the step
//   x[B, 12, n, 64]                        x[T, 12, 64]    a row for each token
//   cos[1, 1, 64], of the cache's length   cos[T, 64]      of each token's position
//   w[B, 576, 576], a broadcast            w[1, 576, 576]  shared by all rows
//
// An op is rebuilt from its rebuilt operands, if it works token by token (PackOps.cpp). If not, its
// result may still do so: `arange(n)` has no meaning in the step, but `arange(n) + past` has. Such
// a value is rebuilt from the formula of its elements (PackFormulas.cpp).
#ifndef FLASH_TRANSFORMS_PAGECACHE_PACKER_H
#define FLASH_TRANSFORMS_PAGECACHE_PACKER_H

#include "Decoder.h"

#include "flash/Dialect/Emitter.h"

namespace mlir::flash::paging {

/// A value of the decoder, in the step; or why it has no form there.
struct Packed {
  /// With rows, a tensor of [rows, the token's dimensions that are not 1], for a scalar too.
  /// Without, it has the token's shape.
  Value value;
  bool hasRows = false;

  Value culprit;
  StringRef fault;

  explicit operator bool() const { return value != nullptr; }
  static Packed refusal(Value culprit, StringRef fault) { return {{}, false, culprit, fault}; }
};

/// The rows that a Packer computes.
struct Rows {
  Value count, positions;
  Value slots; ///< If they are only each sequence's last token: its row, for flash.pad.
};

RankedTensorType getRowsType(ArrayRef<int64_t> shape, Type element);

class Packer {
public:
  /// A packer of last tokens takes from `tokens` whatever that has computed for all of them.
  Packer(Decoder &decoder, Emitter &emit, Rows rows, const Packer *tokens = nullptr);

  Packed pack(Value value, const Placement &placement = {});
  void define(Value value, const Placement &placement, Packed packed);

  /// The tensor whose elements are `e`. An axis is a variable, or 0 for a length of 1. Of the
  /// tensors that hold parts of `e`, those before `user` are read.
  Packed packFormula(Expr e, ArrayRef<Expr> axes, Type element, Operation *user);

  /// `e` over the step's values and `position`, and if `mayUseRows` also `row`; or null.
  Expr translate(Expr e, Operation *user, bool mayUseRows, Packed &refusal);

  /// Gives a shared tensor rows, all alike.
  Value spread(const Packed &packed, ArrayRef<int64_t> shape);

  /// To this shape, after the rows if there are any.
  Value reshape(const Packed &packed, ArrayRef<int64_t> shape);

  /// The packed form of a tensor that has rows, and perhaps dimensions of 1.
  Packed withRows(Value tensor);

  Expr position, row;

private:
  class Translator;
  struct Operands;

  Packed packAnew(Value value, const Placement &placement);
  std::optional<Packed> find(Value value, const Placement &placement) const;
  Value emptyRows(ArrayRef<int64_t> shape, Type element);

  // PackOps.cpp
  Packed packOp(OpResult result, const Placement &placement);
  Packed packOperands(Operation *op, Operands &in, bool sizesToo);
  SmallVector<Packed> packLinalg(linalg::LinalgOp op, const Operands &in);
  Packed packView(Operation *op, const Operands &in);
  SmallVector<Packed> packInLoop(Operation *op, const Operands &in);
  Value takeRow(const Packed &packed, Value row, Value original);

  // PackFormulas.cpp
  Packed packElements(Value value, const Placement &placement);

  Decoder &decoder;
  Emitter &emit;
  Rows rows;
  const Packer *tokens;
  DenseMap<Value, SmallVector<std::pair<Placement, Packed>, 1>> known;
  unsigned depth = 0;
};

} // namespace mlir::flash::paging

#endif // FLASH_TRANSFORMS_PAGECACHE_PACKER_H
