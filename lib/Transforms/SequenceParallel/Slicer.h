// Builds one rank's program beside a function's own ops, and then removes those.
#ifndef FLASH_TRANSFORMS_SEQUENCEPARALLEL_SLICER_H
#define FLASH_TRANSFORMS_SEQUENCEPARALLEL_SLICER_H

#include "Ranks.h"

#include "flash/Analysis/Materializer.h"
#include "mlir/IR/Dominance.h"

namespace mlir::flash::parallel {

/// A value is either *shared*, which every rank can compute whole, or *spread*, which exists only
/// as slices. Spreading flows forward from attention through token-wise ops. A slice of a shared
/// value is sought backward through them, so that each rank computes only what it needs.
class Slicer {
public:
  /// The block is a function's first.
  Slicer(Block &block, int64_t ranks)
      : ranks(ranks), analysis(block), materializer(analysis.getElements()) {}

  /// This rank's slice of any tensor along a dimension, available wherever the tensor is.
  Slice getSlice(Value whole, int dim) { return getSlice(whole, analysis.getAxis(whole, dim)); }

  /// Whether the value exists only as slices along this dimension.
  bool isSpreadAlong(Value whole, int dim);

  /// Each says what stands for a result, whose op must be retired: a slice of `length` tokens along
  /// a dimension, or all of it.
  void setSpread(RankEmitter &emit, Value whole, Value local, int dim, Value length);
  void setShared(Value whole, Value replacement) { replacements[whole] = replacement; }
  void retire(Operation *op) { retired.insert(op); }

  /// Spreads the op's results if it works token by token on a spread operand.
  void follow(Operation *op);

  /// Gathers the spread values that something still needs whole, and erases what was replaced.
  void finish(Operation *function);

  const int64_t ranks;

private:
  Slice getSlice(Value whole, const TokenAxis &axis);
  std::optional<Slice> findSpread(Value whole) const;
  void setSpread(Value whole, const Slice &slice);
  std::optional<Tokenwise> match(Operation *op, Value known, const TokenAxis &axis);
  bool canMeasure(Value whole, const TokenAxis &axis, Operation *place);
  Value emitSize(RankEmitter &emit, Expr size);
  SmallVector<Slice, 1> computeOnSlices(Operation *op, const Tokenwise &match);
  void redirectSizes(Value whole, const Slice &slice);

  TokenAnalysis analysis;
  Materializer materializer;
  DominanceInfo dominance;
  DenseMap<Value, Value> replacements;
  DenseMap<Value, SmallVector<Slice, 1>> slices;
  DenseSet<Value> spread; ///< The first of their slices is the one from which others derive.
  DenseSet<Operation *> retired, duplicated;
};

} // namespace mlir::flash::parallel

#endif // FLASH_TRANSFORMS_SEQUENCEPARALLEL_SLICER_H
