// A linalg op on buffers, as pointers that move by a fixed stride along each loop.
#ifndef FLASH_RUNNER_TRANSFORMS_LOOPNEST_H
#define FLASH_RUNNER_TRANSFORMS_LOOPNEST_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::flash::runner {

/// The size of each of the op's loops, static wherever an operand says so.
SmallVector<OpFoldResult> loopSizes(ImplicitLocOpBuilder &builder, linalg::LinalgOp op);

/// The product of two indices.
OpFoldResult multiply(ImplicitLocOpBuilder &builder, OpFoldResult left, OpFoldResult right);

/// The type in the LLVM dialect that a buffer's elements have in memory.
Type storageType(Type element);

/// How the loops of an op walk through one buffer.
struct Walk {
  /// `map` must be linear.
  static Walk of(ImplicitLocOpBuilder &builder, Value buffer, AffineMap map);

  Value pointer;
  Type element;
  SmallVector<OpFoldResult> strides; ///< In elements, for each loop.
};

/// The loops of an op that is not a product, in the order to run them.
struct LoopNest {
  /// Computes sizes and pointers at the builder's position. The op's maps must be linear.
  LoopNest(ImplicitLocOpBuilder &builder, linalg::LinalgOp op);

  /// Emits the loops for the part `begin` to `end` of `count`.
  void emit(ImplicitLocOpBuilder &builder, Value begin, Value end) const;

  OpFoldResult count; ///< How many independent parts there are.
  OpFoldResult work;  ///< How many times the body runs.

private:
  struct Loop {
    unsigned position; ///< Among the op's loops.
    OpFoldResult size;
  };

  /// Where the emitted loops stand: a pointer into each operand, and each of the op's indices.
  struct Cursor {
    SmallVector<Value> pointers;
    SmallVector<Value> indices;
  };

  void append(ImplicitLocOpBuilder &builder, SmallVectorImpl<Loop> &loops, Loop loop) const;
  void advance(ImplicitLocOpBuilder &builder, Cursor &cursor, Loop loop, Value index) const;
  void emitBody(ImplicitLocOpBuilder &builder, const Cursor &cursor) const;

  mutable linalg::LinalgOp op;
  SmallVector<Walk> walks;   ///< For each operand; without a pointer for a scalar.
  SmallVector<Loop> outer;   ///< Parallel, and run as one flattened loop over the parts.
  SmallVector<Loop> serial;  ///< Reductions, inside those.
  std::optional<Loop> lanes; ///< Parallel and innermost. With no outer loop it holds the parts.
};

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_LOOPNEST_H
