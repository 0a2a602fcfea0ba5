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
#include "flash/Recognition/Passes.h"
#include "flashrt/thresholds.h"

namespace mlir::flash {

/// Whether a term is low enough to count as a mask. A finite one hides its key only as far as the
/// scores allow, which the op checks row by row.
inline bool hides(double term) { return term <= flashrt::greatestHiddenScore; }

/// Whether adding a score to this term gives the term.
inline bool swallows(double term) { return static_cast<float>(term) <= flashrt::swallowingTerm; }

/// Beside a key that leads by this much, 2^22 others together weigh less than its last digit.
constexpr double kDecisiveLead = 32;

/// A tensor that holds the log of a sum of exponentials, plus what was taken off their arguments.
struct LogSumExp {
  Value sum, tensor;

  // Once it is known to be that of an attention's logits:
  Axis rows; ///< The attention's variables, in the order of its elements.
  Expr element = nullptr, log = nullptr; ///< The tensor's at those, and the log-sum-exp in it.
  bool spoilsEmptyRows = false;          ///< It gives NaN for a row that is all minus infinity.
};

/// What the matches in one block share.
struct MatchContext {
  explicit MatchContext(Block &block)
      : analysis(block), b(analysis.getBuilder()), f32(Float32Type::get(b.getContext())) {}

  /// Declines, with a lowercase fragment that says why and what would help.
  LogicalResult miss(const Twine &why) {
    reason = why.str();
    mayBeAttention = true;
    missedAxis = false;
    return failure();
  }

  /// The same where nothing is lost, as with a classifier's or a router's softmax.
  LogicalResult dismiss(const Twine &why) {
    reason = why.str();
    mayBeAttention = false;
    missedAxis = false;
    return failure();
  }

  ElementAnalysis analysis;
  ExprBuilder &b;
  Type f32;
  FloatBounds bounds;
  DenseMap<std::tuple<Expr, VarSet, VarSet>, Expr> recoveredConstants;
  SmallVector<LogSumExp> logSumExps;
  std::string reason;
  bool mayBeAttention = true;
  bool keepsGradients = false; ///< The option `gradients`.
  bool missedAxis = false; ///< The reason is that a product sums along another axis than the keys.
  bool usesFunctions = true;  ///< The option `functions`.
  bool seeksFunction = false; ///< Set for the second attempt, once the clauses have failed.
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

/// How many ops may lie between an exponential and its sum, and between that and the product.
constexpr unsigned kMaxOpsToSum = 16, kMaxOpsToProduct = 128;

/// The blocks under `root` that may hold a softmax, inner ones first.
SmallVector<Block *> findBlocksWithSoftmax(Operation *root);

/// The results of linalg.softmax ops, and the sums of exponentials. Each stands for its softmax.
SmallVector<Value> findSoftmaxes(MatchContext &cx, Block &block);

/// The tensors that may be attention over a softmax: sums that it takes part in, or sums that are
/// divided by it afterwards. Fails if the softmax has any other use.
FailureOr<SmallVector<Value>> findProducts(MatchContext &cx, Value softmax);

/// Splits one product that several of these softmaxes meet in, if there is one. `cx` is then stale.
bool splitMixedSoftmaxes(MatchContext &cx, ArrayRef<Value> softmaxes);

/// The node of `e` that divides some other sum by the softmax's, or null.
Expr findLateDivision(Expr e, Value softmax);

// Factors.cpp

/// A condition without which a product is zero.
struct Gate {
  Expr condition;

  /// What a select drops, NaN and all, where the condition fails. Null if it multiplies instead.
  Expr selected = nullptr;

  bool drops(Expr part) const { return selected && contains(selected, part); }
};

/// `all(gates) ? product(above) / product(below) : 0`, casts aside.
struct Factors {
  /// Takes `e` apart, as far as the nodes that `opens` accepts.
  Factors(ExprBuilder &b, Expr e, function_ref<bool(Expr)> opens);

  SmallVector<Expr> above, below;
  SmallVector<Gate> gates;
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

/// `e` as it is stored, if it is only cast to a wider type.
inline Expr stripWidening(Expr e) {
  const bool widens = e->is(Kind::Cast) && narrower(e->type, e->input()->type) != e->type;
  return widens ? e->input() : e;
}

// RowSoftmax.cpp

/// A softmax along the keys, however it is spelled: `numerator / denominator`, under guards.
struct RowSoftmax {
  Expr logits = nullptr;
  double logitScale = 1;
  Expr sink = nullptr;
  Expr gate = nullptr; ///< Keys that fail it are in neither the sum nor the product.

  /// What is taken off the logits is at least this, and not their maximum alone: 0 if nothing is.
  /// Far below it, all the exponentials of a row underflow.
  std::optional<double> leastShift;

  /// So they do if the maximum covers the keys that the gate hides, and one of those is far ahead.
  bool shiftsByGatedKeys = false;

  bool mayUnderflow() const { return leastShift || shiftsByGatedKeys; }

  /// The maximum was added back to the log of the sum, which a maximum of great size swallows.
  bool losesLargeSums = false;

  // Unless guards say otherwise, these rows are NaN.
  bool zeroesEmptyRows = false; ///< Those in which every logit is minus infinity, or gated.
  bool zeroesNaNRows = false;   ///< Those with a logit that is NaN or plus infinity.

  /// A row of logits that are all minus infinity is NaN in spite of a sink, or of a guard that only
  /// works for the gate. The op cannot say that, so the rewrite finds such rows.
  bool spoilsInfiniteRows = false;
};

/// Takes out of `factors`, which are those of `term`, all that belongs to the softmax.
FailureOr<RowSoftmax> matchRowSoftmax(MatchContext &cx, Expr term, Value softmax,
                                      ArrayRef<Expr> keys, std::optional<Factors> &factors);

// Weights.cpp

struct Weights : RowSoftmax {
  Expr values = nullptr;

  Expr zeroedBy = nullptr;  ///< Keys that fail it are in the sum, but not in the product.
  Expr droppedBy = nullptr; ///< The part of that which is selected, and so drops a NaN too.

  // What is done to whole rows, and so can be done to the output.
  Expr rowGate = nullptr, rowFactor = nullptr;

  Operation *dropout = nullptr; ///< What makes the draws. See kDropoutAttrName.

  Type precision; ///< The narrowest type that the probabilities pass through.

  std::optional<LogSumExp> lse; ///< What the op's lse is to replace.

  /// Whether moving all the logits of a row by a constant would show.
  bool feelsShifts() const { return sink || mayUnderflow() || lse; }
};

/// Splits the term of a sum over `keys` into a softmax over them and the values that it weighs.
FailureOr<Weights> matchWeights(MatchContext &cx, Expr term, Value softmax, ArrayRef<Expr> keys);

// Pieces.cpp

/// Keys or values that the source holds in several tensors, as a cache and the new tokens.
struct Pieces {
  struct Piece {
    Axis keys; ///< Its own.
    Expr element;
  };

  Pieces() = default;
  Pieces(MatchContext &cx, ArrayRef<Piece> pieces, ArrayRef<Expr> keys);

  /// One condition or f32 term over all keys, from one over each piece's own.
  Expr join(ExprBuilder &b, ArrayRef<Expr> parts, Expr key) const;

  SmallVector<Piece, 2> list;

  /// Takes the place of the whole until the rewrite joins them. It has no meaningful value, but
  /// depends on the variables that they do, in the way that they do.
  Expr standIn = nullptr;
};

/// The first tensor that all uses of a softmax meet in, after several sums; or null.
Value findSumOfProducts(Value softmax);

/// A sum of products that each take a slice of the probabilities, as a single sum over all keys.
struct JoinedSum {
  Axis keys;
  Expr term, addend;
  Pieces values;
};
FailureOr<JoinedSum> joinProducts(MatchContext &cx, Expr sum, Value softmax);

// Scores.cpp

/// The logits are `(kept ? cap(scale * runtimeScale * query . key) : 0) + added`.
struct Scores {
  Expr query = nullptr, key = nullptr;
  Pieces keyPieces;
  Axis depth;
  double scale = 1;
  Expr runtimeScale = nullptr;
  std::optional<double> cap;
  Expr kept = nullptr;
  Expr added = nullptr; ///< In f32, with selects and sums outermost.

  /// Where a negative factor has turned a mask's minus infinity, which makes its row NaN.
  Expr turned = nullptr;

  /// The logit that the source gives to a NaN score, by a floor that drops NaN.
  std::optional<double> logitOfNaN;

  /// A floor under the logits that is too high to swallow a score, but so low that the next number
  /// above it has all the weight. So a row is as without it, unless all its keys tie on it.
  std::optional<double> floor;

  /// The 16-bit type that the sum is last rounded to, unless an f32 term that would survive in it
  /// is added later; otherwise f32.
  Type precision;

  /// The sum of a score and a finite mask was rounded to 16 bits before a later term or factor. The
  /// op rounds only the final score.
  bool roundsEarly = false;

  /// A bias met a finite mask before it met the score, and so was rounded as the mask is.
  bool roundsBias = false;

  /// If set, the logits are `added` alone: a function of this node, which is the scaled product.
  Expr argument = nullptr;
};

FailureOr<Scores> matchScores(MatchContext &cx, const Weights &weights, ArrayRef<Expr> keys);

/// Divides out of `e` the factors that are the same for all elements, and multiplies them in here.
Expr peelScale(MatchContext &cx, Expr e, double &scale, Expr *runtimeScale);

// ScoreFunction.cpp

/// Sets `argument` and `added` in scores whose product has just been opened.
LogicalResult openScoreFunction(MatchContext &cx, const Weights &weights, Expr product,
                                Scores &scores);

// Functions.cpp

/// Why an op's region cannot hold the part of `e` that varies by both query and key; or empty.
std::string whyNoFunction(ExprBuilder &b, const Roles &roles, Expr e);

/// Whether `e` reads a tensor that has an element for each query and key. A table that is indexed
/// by their distance, or by their blocks, has not.
bool readsMatrix(const Roles &roles, Expr e);

// ShortReductions.cpp

/// The terms of a reduction that still counts as short.
constexpr int64_t kMaxTerms = 64;

/// `e` with its short reductions spelled out, but for `argument`, if a function can then hold it.
Expr unrollShortReductions(MatchContext &cx, const Roles &roles, Expr e, Expr argument);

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

/// Provably, as of the two sides of a window.
bool alwaysHolds(ExprBuilder &b, const Roles &roles, Expr condition);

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

// Masking.cpp

struct Masking {
  Visibility visibility;
  Expr slopes = nullptr, bias = nullptr;
  EmptyRows emptyRows = EmptyRows::Zero;
  double hiddenScore = 0;
  Type scoreType; ///< Null for f32.

  /// Set where hidden keys differ in what they score. A score function then gives them
  /// `(kept ? s : 0) + term`, and the penalty comes on top.
  struct HiddenScores {
    Expr visible, kept, term;
  };
  std::optional<HiddenScores> hidden;

  /// No mask implies `Weights::zeroedBy`, so it is applied to the values.
  bool zeroesValues = false;

  /// The keys that pass `Weights::zeroedBy`, if that varies by query and some others have weight.
  std::optional<Visibility> weighed;

  /// A select of keys that has become part of the bias. It is applied to the keys, to drop their
  /// NaN.
  Expr selectedKeys = nullptr;

  /// A row is NaN unless some key passes this. See `RowSoftmax::spoilsInfiniteRows`.
  Expr neededKeys = nullptr;

  /// The op gives NaN for a row whose scores are all minus infinity, and the source zero.
  bool zeroesWeightlessRows = false;

  /// Whether hidden keys have scores, and so weight in a row whose visible keys score no better.
  bool isFinite() const { return emptyRows != EmptyRows::Zero && emptyRows != EmptyRows::Nan; }
};

FailureOr<Masking> matchMasking(MatchContext &cx, const Roles &roles, const Weights &weights,
                                const Scores &scores);

// Alibi.cpp

/// Moves a term of the bias that grows with distance into `masking.slopes`, and drops terms that
/// the softmax cancels. With `mayShiftRows` false, no row's scores are moved by a constant.
/// `precision` is the type that the scores are summed in.
void simplifyBias(MatchContext &cx, const Roles &roles, Masking &masking, Type precision,
                  bool mayShiftRows);

// Match.cpp

struct Attention {
  Value softmax;

  /// The tensor to replace. Its elements are `element`, in which `product` is the weighted sum.
  Value root;
  SmallVector<Axis> rootAxes;
  Expr element = nullptr, product = nullptr;
  Expr addend = nullptr; ///< What that sum starts from.

  Roles roles;
  Pieces valuePieces;
  Weights weights;
  Scores scores;
  Masking masking;
  std::optional<Masking> ungated; ///< That of the maximum, under `shiftsByGatedKeys`.
};

/// The attention that a softmax is the middle of; more than one if it weighs several values.
FailureOr<SmallVector<Attention, 1>> matchAttention(MatchContext &cx, Value softmax);

// LogSumExp.cpp

SmallVector<LogSumExp> findLogSumExps(MatchContext &cx, ArrayRef<Value> softmaxes);

/// The one of `cx.logSumExps` that is taken of the logits of a match whose roles are known.
std::optional<LogSumExp> matchLogSumExp(MatchContext &cx, const Attention &match);

// Rewrite.cpp

/// Replaces the matches, all from one block, by flash.attention. What dies is left in place.
void rewriteAttention(MatchContext &cx, MutableArrayRef<Attention> matches);

// LeftoverChecks.cpp

/// Replaces the linalg ops that live only for their assertions. Returns whether there were any.
bool shrinkLeftoverChecks(Block &block);

// ResolveSizes.cpp

/// Has each tensor.dim ask an earlier tensor, so that no op lives on for the sake of its size.
void resolveSizes(Block &block);

} // namespace mlir::flash

#endif // FLASH_RECOGNITION_MATCH_H
