// Tools for the region of an attention op, which holds its score and mask functions.
#ifndef FLASH_DIALECT_FUNCTIONS_H
#define FLASH_DIALECT_FUNCTIONS_H

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/Emitter.h"
#include "flashrt/capabilities.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::flash {

/// The arguments of the region, in order.
enum class FunctionArg : unsigned { Score, Batch, Head, Query, Key };
inline constexpr StringLiteral kFunctionArgNames[] = {"s", "b", "h", "i", "j"};
using FunctionArgs = flashrt::EnumSet<FunctionArg>;

Type getFunctionArgType(MLIRContext *context, unsigned number);

inline BlockArgument getArgument(Block &block, FunctionArg which) {
  return block.getArgument(llvm::to_underlying(which));
}

/// Whether an op other than flash.read may stand in the region.
bool isAllowedInFunctions(Operation *op);

/// An op of the function that needs the C library, which a GPU lacks; or null.
Operation *findLibraryCall(Value function);

/// The exponent of a power that a few products and a root give: a constant multiple of a half.
std::optional<double> getSmallExponent(Operation *op);

/// The other kinds weigh hidden keys by their own scores, which nothing bounds after a function. A
/// penalty that swallows the score needs no bound.
bool allowsScoreFunction(EmptyRows kind, double hiddenScore);

/// Gives an empty region its block.
Block &createFunctionBlock(Region &region, Location loc);

Functions readFunctions(MutableArrayRef<Region> regions);

/// Fills an empty region with what computes the functions, and yields them.
Functions copyFunctions(Functions functions, Region &region);

/// The ops that compute some values of a region, in its order. Null values are skipped.
SmallVector<Operation *> findSteps(ArrayRef<Value> results);

/// The arguments that each value of a region depends on.
class Dependences {
public:
  explicit Dependences(Block &block);

  FunctionArgs operator[](Value value) const { return found.lookup(value); }

private:
  DenseMap<Value, FunctionArgs> found;
};

/// Whether the score function only adds to the score something that does not depend on it.
bool isAdditive(Value score);

/// Has the functions see `table[indices]` for one of their indices, as after tokens or heads were
/// renumbered. The table becomes a capture. `functions` must be the caller's own copy.
void lookUpArgument(Functions functions, SmallVectorImpl<Value> &captures, FunctionArg which,
                    Value table, ArrayRef<FunctionArg> indices);

/// Emits `results` on captures that are tensors, and requires each read to be in range.
/// `arguments` are the score and the four indices. Returns what stands for each value.
IRMapping emitFunctions(Emitter &emit, ArrayRef<Value> results, ValueRange arguments,
                        ValueRange captures);

// Derivatives.cpp

/// An op that keeps the gradient of `score` from its argument or from these captures; or null.
Operation *findOpWithoutDerivative(Value score, ArrayRef<int64_t> captures);

/// In f32, and zero wherever the gradient that they come from is.
struct ScoreGradients {
  Value argument;
  SmallVector<std::pair<ReadOp, Value>> reads;
};

/// Passes a gradient back through a score function whose values have been emitted.
ScoreGradients emitScoreGradients(Emitter &emit, Value score, const IRMapping &values,
                                  Value gradient, ArrayRef<int64_t> captures);

} // namespace mlir::flash

#endif // FLASH_DIALECT_FUNCTIONS_H
