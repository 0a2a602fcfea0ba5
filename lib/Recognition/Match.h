// Reads attention out of element expressions. The steps below run in order, each on what the one
// before it left, and none changes the IR:
//
//   output[i, e] = sum over j of  softmax over j (logits[i, j]) * values[j, e]     Weights
//   logits       = cap(scale * sum over d of query[i, d] * key[j, d]) + added       Scores
//   added        = visible[i, j] ? bias - slope * distance : hidden                 Masking
//   visible      = band and padding and segments and mask                           Visibility
#ifndef FLASH_RECOGNITION_MATCH_H
#define FLASH_RECOGNITION_MATCH_H

#include "flash/Analysis/Frame.h"
#include "flash/Analysis/StoredTensor.h"
#include "flash/Dialect/AttentionInterface.h"

namespace mlir::flash {

/// A term this low hides its key from a row that has some other key.
constexpr double kHidingTerm = -1e4;

/// A term this low swallows the score that it is added to.
constexpr double kSwallowingTerm = -1e30;

constexpr double kLowestF16 = -65504, kLowestF32 = std::numeric_limits<float>::lowest();

/// What the matches in one block share.
struct MatchContext {
  explicit MatchContext(Block &block)
      : analysis(block), b(analysis.getBuilder()), f32(Float32Type::get(b.getContext())) {}

  /// Declines, with a lowercase fragment that says why and what would help.
  LogicalResult miss(const Twine &why) {
    reason = why.str();
    return failure();
  }

  ElementAnalysis analysis;
  ExprBuilder &b;
  Type f32;
  FloatBounds bounds;
  DenseMap<std::tuple<Expr, VarSet, VarSet>, Expr> recoveredConstants;
  std::string reason;
};

/// Attention's axes. The query heads are `keyHeads` followed by `group`.
struct Roles {
  Axis batch, keyHeads, group, queries, keys, depth, width;

  Axis heads() const { return flatten({keyHeads, group}); }

  /// Whether storing `e` would take a query-by-key matrix.
  bool isPairwise(Expr e) const {
    return e->dependsOn(varsOf(queries)) && e->dependsOn(varsOf(keys));
  }
};

// Softmaxes.cpp

/// The blocks under `root` that may hold a softmax, inner ones first.
SmallVector<Block *> findBlocksWithSoftmax(Operation *root);

/// The results of linalg.softmax ops, and the sums of exponentials. Each stands for its softmax.
SmallVector<Value> findSoftmaxes(MatchContext &cx, Block &block);

/// The tensors that may be attention over a softmax: sums that it takes part in, or sums that are
/// divided by it afterwards. Fails if the softmax has any other use.
FailureOr<SmallVector<Value>> findProducts(MatchContext &cx, Value softmax);

/// The node of `e` that divides some other sum by the softmax's, or null.
Expr findLateDivision(Expr e, Value softmax);

// Factors.cpp

/// `all(gates) ? product(above) / product(below) : 0`, casts aside.
struct Factors {
  /// Takes `e` apart, as far as the nodes that `opens` accepts.
  Factors(ExprBuilder &b, Expr e, function_ref<bool(Expr)> opens);

  SmallVector<Expr> above, below, gates;
  Type narrowest; ///< Of the nodes that were opened.
};

/// The condition that `e` is 1 under, if it is otherwise 0; or null.
Expr asIndicator(ExprBuilder &b, Expr e);

/// The addends of `e`.
SmallVector<Expr> termsOf(Expr e);

/// Rebuilds the selects and sums at the top of a term over new leaves.
Expr mapLeaves(ExprBuilder &b, Expr term, function_ref<Expr(Expr)> map);

inline Type narrower(Type a, Type b) {
  return b.getIntOrFloatBitWidth() < a.getIntOrFloatBitWidth() ? b : a;
}

// Weights.cpp

struct Weights {
  Expr logits = nullptr;
  double logitScale = 1;
  Expr sink = nullptr;
  Expr values = nullptr;

  Expr gate = nullptr;     ///< Keys that fail it are in neither the sum nor the product.
  Expr zeroedBy = nullptr; ///< Keys that fail it are in the sum, but not in the product.

  // What is done to whole rows, and so can be done to the output.
  Expr rowGate = nullptr, rowFactor = nullptr;
  bool dropsNaN = false;

  /// No maximum is taken off the logits, so a very low one has no weight in any row.
  bool isUnshifted = false;

  /// The maximum was added back to the log of the sum, which a maximum of great size swallows.
  bool losesLargeSums = false;
  Type precision; ///< The narrowest type that the probabilities pass through.
};

/// Splits the term of a sum over `keys` into a softmax over them and the values that it weighs.
FailureOr<Weights> matchWeights(MatchContext &cx, Expr term, Value softmax, ArrayRef<Expr> keys);

// Scores.cpp

/// The logits are `(kept ? cap(scale * runtimeScale * query . key) : 0) + added`.
struct Scores {
  Expr query = nullptr, key = nullptr;
  Axis depth;
  double scale = 1;
  Expr runtimeScale = nullptr;
  std::optional<double> cap;
  Expr kept = nullptr;
  Expr added = nullptr; ///< In f32, with selects and sums outermost.

  /// The 16-bit type that the sum is last rounded to, unless an f32 term that would survive in it
  /// is added later; otherwise f32.
  Type precision;
  bool swallowedBeforeWidening = false; ///< A 16-bit mask came before such a term.
};

FailureOr<Scores> matchScores(MatchContext &cx, const Weights &weights, ArrayRef<Expr> keys);

/// Divides out of `e` the factors that are the same for all elements, and multiplies them in here.
Expr peelScale(MatchContext &cx, Expr e, double &scale, Expr *runtimeScale);

// Roles.cpp

FailureOr<Roles> assignRoles(MatchContext &cx, const Frame &frame, ArrayRef<Expr> keys,
                             const Weights &weights, const Scores &scores);

// Visibility.cpp

/// A condition in the terms of flash.attention. What is absent is null.
struct Visibility {
  Expr offset = nullptr; ///< From a query's index to its position; set if there is a band.
  std::optional<int64_t> left, right;
  Expr queryValid = nullptr, keyValid = nullptr;
  Expr querySegments = nullptr, keySegments = nullptr;
  Expr mask = nullptr;
  bool everyRowSeesAKey = false; ///< Provably.
};

Visibility classifyVisibility(MatchContext &cx, const Roles &roles, Expr visible);

/// The offset that aligns the last query with the last key.
inline Expr bottomRightOffset(ExprBuilder &b, const Roles &roles) {
  return b.sub(sizeOf(b, roles.keys), sizeOf(b, roles.queries));
}

// StoredMasks.cpp

/// Rewrites a condition or f32 term that is made of stored constants as the arithmetic that would
/// give it, where there is such, or else over the smallest table that holds it.
Expr recoverConstant(MatchContext &cx, const Roles &roles, Expr e);

// AddedTerm.cpp

/// Brings the masks in an added term, or the conjuncts of a condition, to the surface.
Expr exposeMasks(MatchContext &cx, const Roles &roles, Expr e, bool sourceDropsNaN);

/// In a 16-bit type any hiding term swallows the score, but the kernels add in f32. This moves such
/// values, in their order, to where they swallow it there too.
Expr magnify(MatchContext &cx, Expr term, Type precision);

// Masking.cpp

struct Masking {
  Visibility visibility;
  Expr slopes = nullptr, bias = nullptr;
  EmptyRows emptyRows = EmptyRows::Zero;
  double hiddenScore = 0;

  /// Where the source drops the score and the op adds to it, which would keep a NaN in a key.
  Expr keysToZero = nullptr;
};

FailureOr<Masking> matchMasking(MatchContext &cx, const Roles &roles, const Weights &weights,
                                const Scores &scores);

// Alibi.cpp

/// Moves a term of the bias that grows with distance into `masking.slopes`, and drops terms that
/// the softmax cancels. With `mayShiftRows` false, no row's scores are moved by a constant.
void simplifyBias(MatchContext &cx, const Roles &roles, Masking &masking, bool mayShiftRows);

// Match.cpp

struct Attention {
  Value softmax;

  /// The tensor to replace. Its elements are `element`, in which `product` is the weighted sum.
  Value root;
  SmallVector<Axis> rootAxes;
  Expr element = nullptr, product = nullptr;
  Expr addend = nullptr; ///< What that sum starts from.

  Roles roles;
  Weights weights;
  Scores scores;
  Masking masking;
};

/// The attention that a softmax is the middle of; more than one if it weighs several values.
FailureOr<SmallVector<Attention, 1>> matchAttention(MatchContext &cx, Value softmax);

// Rewrite.cpp

/// Replaces the matches, all from one block, by flash.attention. What dies is left in place.
void rewriteAttention(MatchContext &cx, MutableArrayRef<Attention> matches);

} // namespace mlir::flash

#endif // FLASH_RECOGNITION_MATCH_H
