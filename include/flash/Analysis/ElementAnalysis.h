// Says what an element of a tensor is, as a scalar expression of its indices.
#ifndef FLASH_ANALYSIS_ELEMENTANALYSIS_H
#define FLASH_ANALYSIS_ELEMENTANALYSIS_H

#include "flash/Analysis/ExprBuilder.h"
#include "flash/Analysis/StoredTensor.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "llvm/ADT/SetVector.h"

#include <functional>
#include <optional>

namespace mlir::flash {

/// Max keeps NaN, and MaxNum may drop it.
enum class Combiner { Sum, Max, MaxNum, Any, All };

/// How a linalg op reduces into `result`, if it does so in a way that the analysis can open.
std::optional<Combiner> getCombiner(Value result);

inline bool isReduction(Expr e, Combiner combiner) {
  return e->is(Kind::Load) && getCombiner(e->value) == combiner;
}

/// Whether each element of the op's results is a function of single elements of its operands.
bool isElementwiseOrView(Operation *op);

/// Looks through element-wise linalg ops, broadcasts, transposes, reshapes, slices and casts, as
/// far as arguments, stored constants, reductions and unknown ops. Those stay as loads, and so does
/// whatever lies past the limits below, so an answer is always true, if not always complete.
///
/// Answers hold for the ops of one block, and for as long as no op that they mention changes. Some
/// rest on assumptions(), which Materializer::checkAssumptions turns into run-time checks.
class ElementAnalysis {
public:
  /// How deep an expression may be, and how many ops a question may go back through.
  static constexpr unsigned kMaxDepth = 256;

  /// How many elements one question may look at.
  static constexpr unsigned kMaxSteps = 20000;

  /// An element of an existing tensor.
  struct Origin {
    Value tensor;
    ArrayRef<Expr> indices;
  };

  /// What a pass knows of the block's arguments, which the IR does not say.
  struct Premises {
    DenseMap<Value, std::function<Expr(ArrayRef<Expr> indices)>> contents;
    SmallVector<std::pair<Expr, Expr>> equalSizes;
    SmallVector<Expr> facts; ///< Conditions on sizes.
  };

  explicit ElementAnalysis(Block &block);

  /// Forgets all answers, and gives new ones on these premises. Expressions stay valid.
  void restart(Premises given);

  Block &getBlock() const { return block; }
  ExprBuilder &getBuilder() { return b; }

  /// `tensor[indices]`, where the indices are in range.
  Expr element(Value tensor, ArrayRef<Expr> indices);
  Expr scalar(Value value);

  /// Scalars within `owner`, at one point of its loops; null for those that are not understood.
  SmallVector<Expr> evaluate(ValueRange values, Operation *owner, ArrayRef<Expr> loops);

  /// Sizes that the block's ops require to be equal get the same expression.
  Expr extent(Value tensor, unsigned axis);
  SmallVector<Expr> extents(Value tensor);

  /// Null for a loop that no operand's axis follows.
  SmallVector<Expr> loopExtents(linalg::LinalgOp op);

  /// Records that some other op requires two sizes to be equal.
  void unify(Expr x, Expr y);

  /// For a load of a reduction: the extents that it runs over, those of 1 left out; the value that
  /// it starts from; and the term at one point of those extents, or null if that is not understood.
  SmallVector<Expr> reducedExtents(Expr reduction);
  Expr initialValue(Expr reduction);
  Expr reducedTerm(Expr reduction, ArrayRef<Expr> point);

  /// A load of any reduction with at most so many terms, as a formula of them; otherwise null.
  Expr unroll(Expr reduction, int64_t mostTerms);

  /// The elements met so far that equal `e`, each after those that it was computed from.
  SmallVector<Origin> originsOf(Expr e) const { return origins.lookup(e); }

  /// Grows with the place in the block where a value is defined; 0 outside it.
  unsigned placeOf(Value value) const { return placeOf(value.getDefiningOp()); }
  unsigned placeOf(Operation *op) const { return places.lookup(op); }

  /// What the answers so far take for granted, each with the scalar op that it is about. Their
  /// variables run over the loops around that op.
  SmallVector<std::pair<Operation *, Assumption>> assumptions();

private:
  class Body;
  class Descent;
  struct Nest;

  Expr lookInto(Value tensor, ArrayRef<Expr> indices);
  Expr lookIntoConstant(Expr load);
  Expr lookIntoStoredMask(Expr load, const StoredTensor &stored);
  Expr lookIntoView(Operation *op, ArrayRef<Expr> indices);
  Expr lookIntoPieces(Operation *op, ArrayRef<Expr> indices);
  Expr lookIntoLoop(Operation *op, ArrayRef<Expr> indices);
  Expr lookIntoScan(const Nest &nest, ArrayRef<Expr> indices);
  Expr lookIntoScatter(const Nest &nest, ArrayRef<Expr> indices);
  Expr lookIntoCount(linalg::LinalgOp op, ArrayRef<Expr> indices);
  Expr lookIntoLinalg(OpResult result, ArrayRef<Expr> indices, ArrayRef<Expr> point,
                      Expr running = nullptr);
  Expr speculate(Value tensor, ArrayRef<Expr> indices);
  Expr evaluate(Operation *op, function_ref<Expr(Value)> operandOf,
                SmallVectorImpl<Assumption> *assumed = nullptr);
  Expr evaluate(AffineExpr e, ArrayRef<Expr> dims, ArrayRef<Expr> symbols = {});
  Expr evaluate(OpFoldResult size);

  Expr findExtent(Value tensor, unsigned axis);
  Expr findCarriedExtent(Operation *loop, unsigned axis);
  void learnSizes(Operation *op);
  Expr resolve(Expr size);

  Block &block;
  ExprBuilder b;
  Premises premises;
  DenseMap<Operation *, unsigned> places;
  DenseMap<Expr, Expr> elements; ///< From a load to what it reads.
  DenseMap<Expr, SmallVector<Origin>> origins;
  DenseMap<Value, Expr> scalars;
  DenseMap<std::pair<Value, unsigned>, Expr> dynamicExtents;
  DenseMap<Expr, Expr> equalSizes;
  DenseMap<Value, std::optional<SmallVector<int64_t>>> affineConstants;
  DenseMap<Value, std::optional<StoredTensor::TwoValues>> maskConstants;
  llvm::SetVector<Operation *> takenAsExact;
  unsigned depth = 0, steps = 0;
  bool speculating = false; ///< Indices may be out of range.
};

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_ELEMENTANALYSIS_H
