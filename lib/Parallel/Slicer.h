// Builds one rank's program beside a function's own ops, and then removes those.
#ifndef FLASH_PARALLEL_SLICER_H
#define FLASH_PARALLEL_SLICER_H

#include "Tokenwise.h"

namespace mlir::flash::parallel {

/// A value is either *shared*, which every rank can compute whole, or *spread*, which exists only
/// as slices. Spreading flows forward from attention through token-wise ops. A slice of a shared
/// value is sought backward through them, so that each rank computes only what it needs.
class Slicer {
public:
  explicit Slicer(int64_t ranks) : ranks(ranks) {}

  /// This rank's slice of any tensor, available wherever the tensor is.
  Slice getSlice(Value whole, TokenAxis axis);

  /// The slice of a spread value.
  std::optional<Slice> findSpread(Value whole) const;

  /// Says what stands for a result. Its op must be retired.
  void setSpread(RankEmitter &emit, Value whole, Slice slice);
  void retire(Operation *op) { retired.insert(op); }

  /// Spreads the op's results if it works token by token on a spread operand.
  void follow(Operation *op);

  /// Gathers the spread values that something still needs whole, and erases what was replaced.
  void finish(Operation *function);

  const int64_t ranks;

private:
  SmallVector<Slice, 1> computeOnSlices(Operation *op, const Tokenwise &match);
  void redirectSizes(Value whole, const Slice &slice);

  DenseMap<Value, SmallVector<Slice, 1>> slices;
  DenseSet<Value> spread; ///< The first of their slices is the one from which others derive.
  DenseSet<Operation *> retired, duplicated;
};

} // namespace mlir::flash::parallel

#endif // FLASH_PARALLEL_SLICER_H
