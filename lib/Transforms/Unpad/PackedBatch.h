// The tables that number a batch's tokens, and the moves between dense and packed tensors.
#ifndef FLASH_TRANSFORMS_UNPAD_PACKEDBATCH_H
#define FLASH_TRANSFORMS_UNPAD_PACKEDBATCH_H

#include "Placement.h"

#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Emitter.h"

namespace mlir::flash::unpad {

/// Makes each table and each copy once, so later calls must not emit at earlier places.
class PackedBatch {
public:
  /// The columns of the list of tokens.
  enum Coordinate : int { Sequence, Position };

  PackedBatch(Emitter &emit, const Batch &batch);

  Value getStarts() { return index.getStarts(); }
  Value getLongest() { return index.getLongest(); }
  OpFoldResult getSize() const { return size; }
  OpFoldResult getLength() const { return length; }

  /// Whether `valid` is true of every packed token.
  bool holdsOnly(Value valid) const { return batch.masks.contains(valid) && !batch.keepsPadding(); }

  /// [B, S]: each real token's number, or -1.
  Value getRealSlots(Emitter &emit);

  /// Where packed token `t` was.
  Value coordinate(Emitter &emit, Value t, Coordinate which);

  /// Where the token that is now number `n` of sequence `b` was; 0 if there is none.
  Value oldPosition(Emitter &emit, Value b, Value n);

  /// [B, longest] of those.
  Value getOldPositions(Emitter &emit);

  /// The sizes of a tensor's packed form, and an uninitialised tensor of them.
  SmallVector<OpFoldResult> getSizes(Emitter &emit, Value dense, const Placement &placement);
  Value empty(Emitter &emit, Value dense, const Placement &placement);

  /// Records that `packed` is the packed form of `dense`.
  void define(Value dense, const Placement &placement, Value packed);

  /// The packed form of a tensor, which is gathered unless it was defined.
  Value pack(Emitter &emit, Value dense, const Placement &placement);

  /// Looks up each token's part of a table that `dim` indexes by sequence or by position.
  Value spread(Emitter &emit, Value table, int dim, Coordinate which);

  /// The dense form, of this type: zero but at real tokens and, if asked, the padding that was
  /// kept.
  Value pad(Emitter &emit, Value packed, const Placement &placement, Type type, bool withKept);

private:
  Value selectKept(Emitter &emit);
  Value splitTokens(Emitter &emit, Value dense, const Placement &placement);
  void requireSize(Emitter &emit, Value tensor, int dim, Value expected);

  const Batch &batch;
  Value valid, tokenCount, realSlots, oldPositions;
  OpFoldResult size, length;
  IndexTokensOp index;
  DenseMap<Value, SmallVector<std::pair<Placement, Value>, 1>> packedForms;
  DenseMap<std::tuple<Value, int, int>, Value> spreadTables;
};

Value castTo(Emitter &emit, Value tensor, Type type);

/// The reassociation between `rank` dimensions and one fewer, in which `dim` and the next are one.
SmallVector<ReassociationIndices> joinWithNext(int rank, int dim);

} // namespace mlir::flash::unpad

#endif // FLASH_TRANSFORMS_UNPAD_PACKEDBATCH_H
