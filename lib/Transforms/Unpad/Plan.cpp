// Two sweeps over the block.
//
// Forwards, from each attention whose queries are padded and through ops that work token by token:
// which positions of a value are padding? A function may return zeros there, if the user said so.
//
// Backwards: does anything read a value's padded rows? If nothing does, its op runs on packed
// tokens, and then does not read the padded rows of its own operands. An op that mixes tokens reads
// them all, so whatever it depends on stays dense, and no result changes but at padded positions.
#include "Plan.h"

#include "Padding.h"
#include "flash/Analysis/Materializer.h"
#include "flash/Dialect/ProblemKind.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flash::unpad {
namespace {

/// A log-sum-exp is [B, H, Sq].
constexpr Layout kLseLayout = Layout::bhsd();

/// What the users of an op's result need of it.
struct Demand {
  Placement placement;         ///< The one packed form that serves some of them.
  Operation *reader = nullptr; ///< A user that needs more, if there is any.
  SmallVector<Exit, 0> exits;

  bool isPacked() const { return placement && !reader; }
};

/// What becomes of an attention's keys. The table is above Planner::planKeys.
enum class KeyPlan { Dense, Packed, PackedThenRedone };

class Planner {
public:
  Planner(Block &block, const PlanOptions &options)
      : block(block), options(options), analysis(block) {}

  Plan run() &&;

private:
  Batch *batchOf(AttentionOp op, Value valid);
  Batch *batchOf(AttentionOp op, Value mask, const Padding &padding);
  Batch *findQueryBatch(AttentionOp op);
  void markPadding(Operation *op);

  Demand collectDemand(OpResult result);
  void planTokenwise(Operation *op);
  Batch *findDemandedQueries(AttentionOp op, const Demand &demand);
  KeyPlan planKeys(AttentionOp op, Batch *queries, Batch *keys, bool isWorthPacking);
  void placeTokens(AttentionOp op, PackedAttention &packed);
  void planAttention(AttentionOp op);
  void blame(Operation *op, Operation *reader);
  void explainDenseQueries(AttentionOp op);

  Block &block;
  PlanOptions options;
  PackingAnalysis analysis;
  Plan plan;
  DenseMap<Operation *, AttentionPadding> paddings; ///< Empty unless the user ignores padded rows.
  DenseMap<std::pair<Value, int64_t>, Batch *> batches;
  DenseMap<Value, Placement> padded;           ///< What the forward sweep found.
  DenseMap<OpOperand *, Placement> requests;   ///< Uses by packed ops; null if only of the shape.
  DenseMap<Operation *, Operation *> culprits; ///< The op that keeps another dense.
};

} // namespace

/// Whether a mask varies along the sequence.
static bool marksPadding(Value valid) {
  return valid && cast<ShapedType>(valid.getType()).getDimSize(1) != 1;
}

/// The batch that one of the op's masks describes, or null.
Batch *Planner::batchOf(AttentionOp op, Value valid) {
  if (!marksPadding(valid))
    return nullptr;
  int64_t size = cast<ShapedType>(valid.getType()).getDimSize(0);
  if (size == 1) {
    size = AttentionShape(op).getStaticSize(Extent::Batch);
    if (ShapedType::isDynamic(size))
      return nullptr;
  }
  Batch *&batch = batches[{valid, size}];
  if (!batch) {
    batch = &plan.batches.emplace_back();
    batch->valid = valid;
    batch->size = size;
    batch->masks.insert(valid);
  }
  return batch;
}

/// The batch that the padding in one of the op's masks describes, or null.
Batch *Planner::batchOf(AttentionOp op, Value mask, const Padding &padding) {
  Batch *batch = batchOf(op, padding.valid);
  if (batch && padding.isWholeMask)
    batch->masks.insert(mask);
  return batch;
}

//===----------------------------------------------------------------------===//
// Forwards
//===----------------------------------------------------------------------===//

/// The batch whose mask says which queries are padding, or null.
Batch *Planner::findQueryBatch(AttentionOp op) {
  const Layouts layouts = op.getOptions().layouts;
  const Value query = op.getQuery(), key = op.getKey();
  const AttentionPadding padding = paddings.lookup(op);
  Batch *queries = batchOf(op, op.getQueryValid(), padding.queries);
  Batch *keys = batchOf(op, op.getKeyValid(), padding.keys);

  if (const Placement known = padded.lookup(query))
    if (known == analysis.place(query, *known.batch, layouts.query))
      return known.batch;
  if (queries)
    return queries;
  if (keys && analysis.haveOneTokenAxis(query, analysis.place(query, *keys, layouts.query), key,
                                        analysis.place(key, *keys, layouts.key)))
    return keys;
  return nullptr;
}

void Planner::markPadding(Operation *op) {
  if (auto attention = dyn_cast<AttentionOp>(op)) {
    if (Batch *batch = op->getNumResults() != 0 ? findQueryBatch(attention) : nullptr) {
      const Value output = attention.getOutput();
      padded[output] = analysis.place(output, *batch, attention.getOptions().layouts.result);
      if (usesLse(attention))
        padded[attention.getLse()] = analysis.place(attention.getLse(), *batch, kLseLayout);
    }
    return;
  }

  const auto known = llvm::find_if(op->getOperands(), [&](Value v) { return padded.contains(v); });
  if (known == op->getOperands().end())
    return;
  const std::optional<PackedTokenwise> match = analysis.match(op, *known, padded.lookup(*known));
  if (!match)
    return;
  bool inherits = false;
  for (auto [value, operand] : llvm::zip(op->getOperands(), match->operands)) {
    const auto found = padded.find(value);
    if (found == padded.end() || operand.role == PackedTokenwise::Role::Unread)
      continue;
    if (found->second != operand.placement)
      return;
    inherits = true;
  }
  if (inherits)
    for (auto [result, placement] : llvm::zip_equal(op->getResults(), match->results))
      padded[result] = placement;
}

//===----------------------------------------------------------------------===//
// Backwards
//===----------------------------------------------------------------------===//

void Planner::blame(Operation *op, Operation *reader) {
  Operation *earlier = culprits.lookup(reader);
  culprits[op] = earlier ? earlier : reader;
}

Demand Planner::collectDemand(OpResult result) {
  const Placement padding = padded.lookup(result);
  Demand demand;
  SmallVector<std::pair<int64_t, int64_t>> ends;
  for (OpOperand &use : result.getUses()) {
    Operation *user = use.getOwner();
    const auto found = requests.find(&use);
    if (isa<tensor::DimOp>(user) || (found != requests.end() && !found->second))
      continue;

    Placement wanted;
    if (found != requests.end()) {
      wanted = found->second;
    } else if (padding && user == &block.back()) {
      wanted = padding;
      demand.exits.push_back({&use, /*readsEnds=*/false});
    } else if (auto read = padding ? analysis.findEndsRead(user, padding) : std::nullopt) {
      wanted = padding;
      demand.exits.push_back({&use, /*readsEnds=*/true});
      ends.push_back(*read);
    }
    if (!wanted || (demand.placement && demand.placement != wanted))
      demand.reader = user;
    else
      demand.placement = wanted;
  }

  if (demand.isPacked()) {
    Batch &batch = *demand.placement.batch;
    for (auto [first, last] : ends) {
      batch.keptFirst = std::max(batch.keptFirst, first);
      batch.keptLast = std::max(batch.keptLast, last);
    }
  }
  return demand;
}

void Planner::planTokenwise(Operation *op) {
  SmallVector<Demand, 1> demands;
  for (OpResult result : op->getResults()) {
    Demand &demand = demands.emplace_back(collectDemand(result));
    if (!demand.reader)
      continue;

    // Padding is zero, so it can stand for rows that the graph itself zeroes before it mixes them.
    const Placement padding = padded.lookup(result);
    if (padding && !culprits.contains(demand.reader) && analysis.isZeroAtPadding(result, padding)) {
      demand = {padding, nullptr, {}};
      for (OpOperand &use : result.getUses())
        demand.exits.push_back({&use, /*readsEnds=*/false});
      continue;
    }
    if (padding)
      blame(op, demand.reader);
    return;
  }

  const auto *known = llvm::find_if(demands, [](const Demand &d) { return d.isPacked(); });
  if (known == demands.end())
    return;
  std::optional<PackedTokenwise> match =
      analysis.match(op, op->getResult(known - demands.begin()), known->placement);
  if (!match)
    return;
  SmallVector<Exit, 0> exits;
  for (auto [demand, placement] : llvm::zip_equal(demands, match->results)) {
    if (demand.placement && demand.placement != placement)
      return;
    exits.append(demand.exits);
  }

  for (auto [use, operand] : llvm::zip(op->getOpOperands(), match->operands))
    if (operand.placement)
      requests[&use] =
          operand.role == PackedTokenwise::Role::Tokens ? operand.placement : Placement();
  plan.steps.push_back({op, std::move(*match), std::move(exits)});
}

/// An operand that counts queries or keys is renumbered for each sequence, so it needs an axis of
/// those. One that holds tokens is packed like them, if it has a layout to say so.
static bool canPack(const View &view) {
  if (view.isResult)
    return view.row->role == OperandRole::Result;
  if (view.row->hasTokens())
    return view.findAxis({Extent::KeyWidth, Extent::ValueWidth}) != nullptr;
  return !view.findAxis({Extent::Queries, Extent::Keys}) ||
         view.axes.front().extent == Extent::Batch;
}

/// Whether the op has no operand in this role but those that a proof takes into account.
static bool hasOnly(AttentionOp op, OperandRole role, ArrayRef<Value> understood) {
  return llvm::count_if(AttentionShape(op).getViews(), [&](const View &view) {
           return view.row->role == role;
         }) == llvm::count_if(understood, [](Value operand) { return bool(operand); });
}

/// Why the op cannot be packed at all; empty if it can.
static std::string findObstacle(AttentionOp op) {
  if (op->getNumResults() == 0)
    return "it is on memrefs";
  // The gradient, which may lie in another function, must see the same draws.
  if (op.getDropout())
    return "packing would change which elements dropout drops";
  if (op.getProbabilities())
    return "it returns its probabilities";
  const AttentionShape shape(op);
  if (const View *view = llvm::find_if_not(shape.getViews(), canPack);
      view != shape.getViews().end())
    return ("the axes of its " + view->name + " cannot be packed").str();
  const AttentionOptions options = op.getOptions();
  if (op.getOffsets() && std::max(options.windowLeft, options.windowRight) > kWidestShiftedWindow)
    return "its window is so wide that shifted offsets could overflow";
  return {};
}

/// Whether a hidden key may have weight, as it has in a row that sees none.
static bool weighsHiddenKeys(const AttentionOptions &options) {
  switch (options.emptyRows) {
  case EmptyRows::Zero:
  case EmptyRows::Nan:
    return false;
  case EmptyRows::Mean:
  case EmptyRows::Fill:
  case EmptyRows::FillThenBias:
  case EmptyRows::Penalty:
    return true;
  }
  llvm_unreachable("unknown empty_rows");
}

/// Whether a row's log-sum-exp over its visible keys tells that the hidden ones have no weight. A
/// sink hides that a row is empty, and under a penalty the hidden keys' own scores count.
static bool showsClearRows(AttentionOp op) {
  const EmptyRows kind = op.getOptions().emptyRows;
  if (kind == EmptyRows::FillThenBias)
    return hasOnly(
        op, OperandRole::Term,
        {op.getRuntimeScale(), op.getSlopes(), op.getBias(), op.getSinks(), op.getOffsets()});
  return kind == EmptyRows::Fill || (kind == EmptyRows::Mean && !op.getSinks());
}

/// Whether each row that is read sees a key, in every sequence that has a real one. `queries` is
/// null if every row is read.
static bool seesRealKeys(PackingAnalysis &analysis, AttentionOp op, Batch *queries, Batch &keys) {
  const AttentionOptions attrs = op.getOptions();
  const bool hidesEarlier = attrs.windowLeft.has_value();
  const bool hidesLater = attrs.mask == Mask::Causal || attrs.windowRight;
  const bool readsEnds = queries && queries->keepsEnds();
  const bool hidesQueries =
      op.getQueryValid() && (!queries || !queries->masks.contains(op.getQueryValid()) || readsEnds);
  if (hidesQueries || !keys.masks.contains(op.getKeyValid()) ||
      !hasOnly(op, OperandRole::Mask,
               {op.getQueryValid(), op.getKeyValid(), op.getQuerySegments(), op.getKeySegments()}))
    return false;

  // Only padding hides keys.
  if (!hidesEarlier && !hidesLater && !op.getQuerySegments() && !attrs.functions.visible)
    return true;

  // A real token sees itself. The last position sees any real token, and so may the first.
  if (queries != &keys || op.getOffsets() || op.getQuerySegments() != op.getKeySegments())
    return false;
  if (attrs.functions.visible)
    return !readsEnds && analysis.showsOwnKey(op);
  return !readsEnds || (!op.getQuerySegments() && !hidesEarlier && queries->keptFirst == 0 &&
                        queries->keptLast == 1);
}

/// The batch in whose packed form every user takes the op's results, or null.
Batch *Planner::findDemandedQueries(AttentionOp op, const Demand &demand) {
  if (!demand.isPacked())
    return nullptr;
  Batch &batch = *demand.placement.batch;
  if (usesLse(op)) {
    // It is not returned that way, since zero would pass for a real log-sum-exp.
    const Demand lse = collectDemand(cast<OpResult>(op.getLse()));
    if (!lse.isPacked() || !lse.exits.empty() ||
        lse.placement != analysis.place(op.getLse(), batch, kLseLayout))
      return nullptr;
  }
  Operation *mask = batch.valid.getDefiningOp();
  const bool precedesMask = mask && mask->getBlock() == &block && op->isBeforeInBlock(mask);
  const Placement own = analysis.place(op.getOutput(), batch, op.getOptions().layouts.result);
  return !precedesMask && demand.placement == own ? &batch : nullptr;
}

/// Packing removes hidden keys, which changes the rows that give them weight. The first case that
/// applies decides:
///
///   no mask of keys                                    Dense
///   empty_rows is zero or nan                          Packed
///   the keys are padding, and each row sees another    Packed
///   the queries are packed                             Dense, so only their rows are saved
///   the log-sum-exp shows which rows weigh them        PackedThenRedone, for those rows
///   otherwise                                          Dense
KeyPlan Planner::planKeys(AttentionOp op, Batch *queries, Batch *keys, bool isWorthPacking) {
  if (!keys)
    return KeyPlan::Dense;
  if (!weighsHiddenKeys(op.getOptions()))
    return KeyPlan::Packed;
  if (isWorthPacking && paddings.lookup(op).keys.valid &&
      seesRealKeys(analysis, op, queries, *keys)) {
    // Where there is no real key, any row that is read needs all the padded ones.
    keys->keepsEmptySequences |= queries != keys || keys->keepsEnds();
    return KeyPlan::Packed;
  }
  return !queries && showsClearRows(op) ? KeyPlan::PackedThenRedone : KeyPlan::Dense;
}

void Planner::explainDenseQueries(AttentionOp op) {
  InFlightDiagnostic remark = emitRemark(op.getLoc(), "padded queries are still computed: ");
  const AttentionPadding padding = paddings.lookup(op);
  if (Operation *culprit = culprits.lookup(op)) {
    remark << "other results depend on their rows";
    remark.attachNote(culprit->getLoc()) << "'" << culprit->getName() << "' reads them here";
  } else if (padded.contains(op.getOutput())) {
    remark << "their log-sum-exp is used, or no user of theirs is packed";
  } else if (padding.queries.valid || padding.keys.valid) {
    remark << "no mask covers them, and they may not be the same tokens as the keys";
  } else {
    remark << "no part of the mask is an input's padding that every layer hides";
  }
}

/// Says where each operand and result holds its side's tokens, and asks for the inputs packed. Rows
/// that are redone need their queries, and the padded keys' values.
void Planner::placeTokens(AttentionOp op, PackedAttention &packed) {
  const AttentionShape shape(op);
  for (const View &view : shape.getViews()) {
    const bool ofQueries = holdsQueries(*view.row);
    Batch *batch = ofQueries && !packed.redoesRows ? packed.queries : packed.keys;
    if (!view.row->hasTokens() || !batch)
      continue;
    const Placement placement =
        analysis.place(view.value, *batch, view.axes.size() == 4 ? getLayout(view) : kLseLayout);
    packed.placements[view.row] = placement;
    const bool staysDense = packed.redoesRows && (ofQueries || view.findAxis(Extent::ValueWidth));
    if (!view.isResult && !staysDense)
      requests[op.findOperand(*view.row)] = placement;
  }
}

/// The queries are packed in the first way that applies, and then the keys as planKeys says:
///
///   every user takes packed rows                       by the users' batch
///   the rows that query_valid hides are zero or NaN    by that mask, and the results are rebuilt
///   otherwise                                          not at all
void Planner::planAttention(AttentionOp op) {
  const bool isMasked = marksPadding(op.getQueryValid()) || marksPadding(op.getKeyValid());
  const auto decline = [&](const Twine &reason) {
    if (isMasked)
      emitRemark(op.getLoc(), "attention stays padded: ") << reason;
  };
  if (const std::string obstacle = findObstacle(op); !obstacle.empty())
    return decline(obstacle);

  const AttentionOptions attrs = op.getOptions();
  const Value output = op.getOutput();
  Demand demand = collectDemand(cast<OpResult>(output));
  if (demand.reader && padded.contains(output))
    blame(op, demand.reader);

  Batch *queries = findDemandedQueries(op, demand);
  const Value padding = paddings.lookup(op).keys.valid;
  Batch *keys = batchOf(op, padding ? padding : op.getKeyValid());
  // The keys of cross-attention may come packed from an encoder, which is worth keeping so.
  const bool takesPackedKeys =
      keys && padded.lookup(op.getKey()).batch == keys && padded.lookup(output).batch != keys;
  const KeyPlan keyPlan = planKeys(op, queries, keys, queries || takesPackedKeys);

  PackedAttention packed;
  if (!queries) {
    if (options.mayZero && isMasked && !takesPackedKeys)
      explainDenseQueries(op);
    if (options.skipsCopies && !(takesPackedKeys && keyPlan == KeyPlan::Packed))
      return;
    packed.restoresResults = true;
    demand.exits.clear();
    if (!weighsHiddenKeys(attrs))
      queries = batchOf(op, op.getQueryValid());
    if (!queries && keyPlan == KeyPlan::Dense)
      return decline(weighsHiddenKeys(attrs) ? "a row that sees no key depends on the padded keys"
                                             : "one mask serves a batch whose size is not known");
  }

  packed.queries = queries;
  packed.keys = keyPlan == KeyPlan::Dense ? nullptr : keys;
  packed.redoesRows = keyPlan == KeyPlan::PackedThenRedone;
  placeTokens(op, packed);
  if (measuresDistances(op, packed.queries, packed.keys))
    for (Batch *batch : {packed.queries, packed.keys})
      if (batch)
        batch->keepsHoles = true;
  plan.steps.push_back({op, std::move(packed), std::move(demand.exits)});
}

Plan Planner::run() && {
  if (options.mayZero) {
    paddings = findPadding(block, analysis.getElements());
    for (Operation &op : block)
      markPadding(&op);
  }
  for (Operation &op : llvm::reverse(block)) {
    if (auto attention = dyn_cast<AttentionOp>(op))
      planAttention(attention);
    else
      planTokenwise(&op);
  }
  std::reverse(plan.steps.begin(), plan.steps.end());
  if (!plan.steps.empty())
    Materializer(analysis.getElements()).checkAssumptions();
  return std::move(plan);
}

Plan makePlan(Block &block, const PlanOptions &options) { return Planner(block, options).run(); }

bool measuresDistances(AttentionOp op, const Batch *queries, const Batch *keys) {
  // What is not listed, as ALiBi and windows are not, is taken to measure them.
  using enum flashrt::Feature;
  static constexpr flashrt::Features kIndifferent = {
      GroupedHeads, Causal,    Offsets,       RuntimeScale,
      Cap,          Bias,      Sinks,         Padding,
      Segments,     Mask,      EmptyRowsMean, EmptyRowsFinite,
      EmptyRowsNan, ScoreType, ScoreFunction, MaskFunction,
      Lse};
  if (!getProblemKind(op).features.without(kIndifferent).empty())
    return true;
  // Removing the same tokens from both sides keeps their order, which is all the diagonal needs.
  return op.getMask() == flash::Mask::Causal && (queries != keys || op.getOffsets());
}

} // namespace mlir::flash::unpad
