// What --flash-page-cache proves of a function before it writes the serving step.
//
// The function takes `count` new tokens for each of `batch` sequences, after `past` cached ones.
// The pass asks what it computes for token i of sequence b, puts `position - i` for `past`, and
// requires that b, i and both counts are then gone. What is left holds for any token of any step.
//
//   Caches.cpp       which arguments are caches, masks and positions
//   Formula.cpp      an attention op's mask and score, as expressions
//   Placements.cpp   where the other tensors count sequences and tokens
//   Packer.h         those tensors, with a row for each token of the step
//   Clauses.cpp      the formula, as clauses of a paged op
//   Assertions.cpp   the function's checks, made for each token
//   Tables.cpp       positions and bounds, from the step's own arguments
#ifndef FLASH_TRANSFORMS_PAGECACHE_DECODER_H
#define FLASH_TRANSFORMS_PAGECACHE_DECODER_H

#include "flash/Analysis/Frame.h"
#include "flash/Analysis/TokenAnalysis.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flash::paging {

/// The slots of the pass's variables. Those over a token's features start from 0.
enum Slot : uint8_t {
  kPastSlot = Frame::kSpareSlots,
  kSequenceSlot,
  kTokenSlot,
  kHeadSlot,
  kKeySlot,
  kDistanceSlot,
  kPositionSlot,
  kRowSlot
};

/// Where a tensor counts sequences, and new tokens. An axis of static length 1 is nowhere.
struct Placement {
  std::optional<TokenAxis> sequences, tokens;

  bool isNowhere() const { return !sequences && !tokens; }
  bool operator==(const Placement &) const = default;
};

inline constexpr std::array kBothAxes = {&Placement::sequences, &Placement::tokens};

/// The shape of what one token has of a tensor: its own, with B and n as 1.
using Shape = SmallVector<int64_t, 4>;

/// Of an axis of static length, given as its variable or as 0.
inline int64_t lengthOf(Expr axis) { return axis->vars ? axis->extent()->integer() : 1; }

/// The keys, or the values, of an attention op: an element from the cache, and a new one.
struct Cache {
  Expr head, column; ///< Variables, or 0 along an axis of length 1.
  Expr old, fresh;
};

struct Layer {
  AttentionOp attention;
  Cache keys, values;
};

/// What an attention op does with the product of token i and key j for head h, in the terms of
/// `flash.attention`. Parts that it lacks are null.
struct Formula {
  Expr head, key;
  Expr offset, visible;
  Expr slope, bias;
  Expr argument, score;  ///< Of the score function.
  bool weighsHiddenKeys; ///< In a row that sees no key, as under a finite mask.
};

class Decoder {
public:
  /// If `isStrict`, a refusal is an error.
  Decoder(func::FuncOp function, bool isStrict);

  /// Fills in the members below, or gives a remark.
  LogicalResult analyze();

  /// The remark that the function stays as it is.
  LogicalResult refuse(Location loc, const Twine &why);

  Formula getFormula(AttentionOp attention);

  /// An operand of attention, at token i of sequence b and at this head, key and column.
  Expr read(const View &view, Expr head, Expr key = nullptr, Expr column = nullptr);

  /// Of a value that is computed from the tokens; nothing for others, which fit any placement.
  std::optional<Placement> findPlacement(Value value) const;
  Placement getPlacement(Value tensor, const Layout &layout);

  /// Nothing if some other dimension is dynamic.
  std::optional<Shape> getShape(Value value, const Placement &placement);

  /// Whether an argument differs from token to token, as weights do not.
  bool isPerToken(BlockArgument argument) const;

  /// Whether the argument is a mask or holds positions, so that its elements are known.
  bool isKnown(Value argument) const { return premises.contents.contains(argument); }

  /// Whether two sizes or indices are equal in every call that has a token.
  bool areEqual(Expr x, Expr y) { return withTokens(b.sub(x, y))->isInteger(0); }

  /// Of the current token.
  Expr getPosition() { return b.add(past, token); }

  func::FuncOp function;
  TokenAnalysis analysis;
  ElementAnalysis &elements;
  ExprBuilder &b;

  Expr batch = nullptr, count = nullptr, past = nullptr;
  Expr sequence = nullptr, token = nullptr; ///< b and i.
  Expr capacity = nullptr;                  ///< Of caches that are updated; null if they grow.
  std::optional<int64_t> limit;             ///< On a sequence's tokens, if the graph has one.
  SmallVector<Layer> layers;

  /// The caches, masks and positions, which the step does not take, and the caches as returned.
  DenseSet<Value> droppedArguments, droppedResults;

private:
  struct Trace;

  void restart();
  Trace trace(AttentionOp attention, StringRef side);
  Value findReturned(Expr load, int keyDim);
  bool findGrowingCaches();
  bool findUpdatedCaches();
  void findLimit();
  void findMasks();
  void findReturnedPositions();
  Expr withTokens(Expr size);
  LogicalResult checkOps();
  void findPlacements();

  bool isStrict;
  ElementAnalysis::Premises premises;
  DenseMap<Value, Placement> placements;
  DenseMap<Expr, Value> returned; ///< From an element of an argument to the result that keeps it.
  DenseSet<ArrayRef<Expr>> askedOfResults;
};

} // namespace mlir::flash::paging

#endif // FLASH_TRANSFORMS_PAGECACHE_DECODER_H
