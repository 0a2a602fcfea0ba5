// Two sweeps over the block.
//
// Forwards, from each attention whose queries are padded and through ops that work token by token:
// which positions of a value are padding? A function may return zeros there, if the user said so.
//
// Backwards: does anything read a value's padded rows? If nothing does, its op runs on packed
// tokens, and then does not read the padded rows of its own operands. An op that mixes tokens reads
// them all, so whatever it depends on stays dense, and no result changes but at padded positions.
#include "Plan.h"

#include "flash/Dialect/AttentionShape.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flash::unpad {
namespace {

/// What the users of an op's result need of it.
struct Demand {
  Placement placement;         ///< The one packed form that serves some of them.
  Operation *reader = nullptr; ///< A user that needs more, if there is any.
  SmallVector<Exit, 0> exits;

  bool isPacked() const { return placement && !reader; }
};

class Planner {
public:
  Planner(Block &block, const PlanOptions &options)
      : block(block), options(options), analysis(block) {}

  Plan run() &&;

private:
  Batch *batchOf(AttentionOp op, Value valid);
  Batch *findQueryBatch(AttentionOp op);
  void markPadding(Operation *op);

  Demand collectDemand(OpResult result);
  void planTokenwise(Operation *op);
  void planAttention(AttentionOp op);
  void request(OpOperand &use, const Placement &placement);
  void blame(Operation *op, Operation *reader);
  void explainDenseQueries(AttentionOp op);

  Block &block;
  PlanOptions options;
  TokenAnalysis analysis;
  Plan plan;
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
  }
  return batch;
}

//===----------------------------------------------------------------------===//
// Forwards
//===----------------------------------------------------------------------===//

/// The batch whose mask says which queries are padding, or null.
Batch *Planner::findQueryBatch(AttentionOp op) {
  const Layouts layouts = op.getOptions().layouts;
  const Value query = op.getQuery(), key = op.getKey();
  Batch *keys = batchOf(op, op.getKeyValid());
  if (keys)
    analysis.learnSizes(key, analysis.place(key, *keys, layouts.key));

  if (const Placement known = padded.lookup(query))
    if (known == analysis.place(query, *known.batch, layouts.query))
      return known.batch;
  if (Batch *queries = batchOf(op, op.getQueryValid()))
    return queries;
  if (keys && analysis.haveOneTokenAxis(query, analysis.place(query, *keys, layouts.query), key,
                                        analysis.place(key, *keys, layouts.key)))
    return keys;
  return nullptr;
}

void Planner::markPadding(Operation *op) {
  const auto mark = [&](Value value, const Placement &placement) {
    padded[value] = placement;
    analysis.learnSizes(value, placement);
  };
  if (auto attention = dyn_cast<AttentionOp>(op)) {
    if (Batch *batch = op->getNumResults() != 0 ? findQueryBatch(attention) : nullptr) {
      const Layouts layouts = attention.getOptions().layouts;
      const Value query = attention.getQuery(), output = attention.getOutput();
      analysis.learnSizes(query, analysis.place(query, *batch, layouts.query));
      mark(output, analysis.place(output, *batch, layouts.result));
    }
    return;
  }

  const auto known = llvm::find_if(op->getOperands(), [&](Value v) { return padded.contains(v); });
  if (known == op->getOperands().end())
    return;
  const std::optional<Tokenwise> match = analysis.match(op, *known, padded.lookup(*known));
  if (!match)
    return;
  bool inherits = false;
  for (auto [value, operand] : llvm::zip(op->getOperands(), match->operands)) {
    const auto found = padded.find(value);
    if (found == padded.end() || operand.role == Tokenwise::Role::Unread)
      continue;
    if (found->second != operand.placement)
      return;
    inherits = true;
  }
  if (inherits)
    for (auto [result, placement] : llvm::zip_equal(op->getResults(), match->results))
      mark(result, placement);
}

//===----------------------------------------------------------------------===//
// Backwards
//===----------------------------------------------------------------------===//

void Planner::request(OpOperand &use, const Placement &placement) {
  requests[&use] = placement;
  if (placement)
    analysis.learnSizes(use.get(), placement);
}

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
  std::optional<Tokenwise> match =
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
      request(use, operand.role == Tokenwise::Role::Tokens ? operand.placement : Placement());
  plan.steps.push_back({op, std::move(*match), std::move(exits)});
}

/// Packed attention gives zero where a row sees no key, and other rows must not come to depend on
/// that. So each row that is read must see a key, unless no row of its sequence does. `queries` is
/// null if every row is read.
static bool confinesEmptyRows(AttentionOp op, Batch *queries, Batch *keys) {
  const AttentionOptions attrs = op.getOptions();
  const bool hidesEarlier = attrs.windowLeft.has_value();
  const bool hidesLater = attrs.mask == Mask::Causal || attrs.windowRight;
  const bool readsEnds = queries && queries->keepsEnds();
  const bool hidesQueries =
      op.getQueryValid() && (!queries || queries->valid != op.getQueryValid() || readsEnds);
  if (hidesQueries || op.getBooleanMask())
    return false;

  // If only padding hides keys, a row is empty just when all rows of its sequence are.
  if (!hidesEarlier && !hidesLater && !op.getQuerySegments())
    return true;

  // A real token sees itself. The last position sees any real token, and so may the first.
  if (!queries || queries != keys || op.getOffsets() ||
      op.getQuerySegments() != op.getKeySegments())
    return false;
  return !readsEnds || (!op.getQuerySegments() && !hidesEarlier && queries->keptFirst == 0 &&
                        queries->keptLast == 1);
}

void Planner::explainDenseQueries(AttentionOp op) {
  InFlightDiagnostic remark = emitRemark(op.getLoc(), "padded queries are still computed: ");
  if (Operation *culprit = culprits.lookup(op)) {
    remark << "other results depend on their rows";
    remark.attachNote(culprit->getLoc()) << "'" << culprit->getName() << "' reads them here";
  } else if (!padded.contains(op.getOutput())) {
    remark << "no mask covers them, and they may not be the same tokens as the keys";
  } else {
    remark << "their log-sum-exp is used, or rows that see no key must keep their values";
  }
}

void Planner::planAttention(AttentionOp op) {
  const bool isMasked = marksPadding(op.getQueryValid()) || marksPadding(op.getKeyValid());
  const auto decline = [&](const Twine &reason) {
    if (isMasked)
      emitRemark(op.getLoc(), "attention stays padded: ") << reason;
  };
  if (op->getNumResults() == 0)
    return decline("it is on memrefs");
  // The gradient, which may lie in another function, must see the same draws.
  if (op.getDropout())
    return decline("packing would change which elements dropout drops");
  if (op.getProbabilities())
    return decline("it returns its probabilities");

  const AttentionOptions attrs = op.getOptions();
  const Layouts &layouts = attrs.layouts;
  const Value output = op.getOutput();
  Demand demand = collectDemand(cast<OpResult>(output));
  if (demand.reader && padded.contains(output))
    blame(op, demand.reader);

  Batch *keys = batchOf(op, op.getKeyValid());
  Batch *queries = demand.isPacked() ? demand.placement.batch : nullptr;
  if (queries && (demand.placement != analysis.place(output, *queries, layouts.result) ||
                  analysis.placeOf(queries->valid) > analysis.placeOf(output) || usesLse(op)))
    queries = nullptr;

  // The keys of cross-attention may come packed from an encoder, which is worth keeping so.
  const bool takesPackedKeys =
      keys && padded.lookup(op.getKey()).batch == keys && padded.lookup(output).batch != keys;
  PackedAttention packed;
  const bool isOnlyReturned =
      llvm::all_of(op->getUsers(), [&](Operation *user) { return user == &block.back(); });
  const bool zeroesEmptyRows =
      options.mayZero && !usesLse(op) &&
      (isOnlyReturned || ((queries || takesPackedKeys) && confinesEmptyRows(op, queries, keys)));
  const bool keepsEmptyRows = attrs.emptyRows != EmptyRows::Zero && !zeroesEmptyRows;
  if (keepsEmptyRows) {
    if (attrs.emptyRows != EmptyRows::Mean || op.getSinks())
      return decline("a row that sees no key depends on the padded keys");
    packed.restoresMean = true;
    queries = nullptr;
  }

  if (!queries) {
    if (options.mayZero && isMasked && !takesPackedKeys)
      explainDenseQueries(op);
    if (options.skipsCopies && (!takesPackedKeys || keepsEmptyRows))
      return;
    // Rows that the op's own mask hides are empty, so they can be rebuilt.
    packed.restoresResults = true;
    queries = batchOf(op, op.getQueryValid());
    demand.exits.clear();
  }
  if (!queries && !keys)
    return decline("one mask serves a batch whose size is not known");

  if (queries) {
    packed.query = analysis.place(op.getQuery(), *queries, layouts.query);
    packed.output = analysis.place(output, *queries, layouts.result);
    request(op.getQueryMutable(), packed.query);
  }
  if (keys) {
    packed.key = analysis.place(op.getKey(), *keys, layouts.key);
    packed.value = analysis.place(op.getValue(), *keys, layouts.value);
    request(op.getKeyMutable(), packed.key);
    if (!packed.restoresMean)
      request(op.getValueMutable(), packed.value);
  }
  if (measuresDistances(op, packed))
    for (Batch *batch : {queries, keys})
      if (batch)
        batch->keepsHoles = true;
  plan.steps.push_back({op, std::move(packed), std::move(demand.exits)});
}

Plan Planner::run() && {
  if (options.mayZero)
    for (Operation &op : block)
      markPadding(&op);
  for (Operation &op : llvm::reverse(block)) {
    if (auto attention = dyn_cast<AttentionOp>(op))
      planAttention(attention);
    else
      planTokenwise(&op);
  }
  std::reverse(plan.steps.begin(), plan.steps.end());
  return std::move(plan);
}

Plan makePlan(Block &block, const PlanOptions &options) { return Planner(block, options).run(); }

bool measuresDistances(AttentionOp op, const PackedAttention &packed) {
  const AttentionOptions options = op.getOptions();
  if (op.getSlopes() || options.windowLeft || options.windowRight)
    return true;
  // Removing the same tokens from both sides keeps their order, which is all the diagonal needs.
  return options.mask == Mask::Causal &&
         (packed.query.batch != packed.key.batch || op.getOffsets());
}

} // namespace mlir::flash::unpad
