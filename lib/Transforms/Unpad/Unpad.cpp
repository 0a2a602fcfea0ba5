// --flash-unpad: plans a block, builds the packed ops beside the dense ones, and drops what died.
#include "Pack.h"

#include "flash/Transforms/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::flash {
#define GEN_PASS_DEF_UNPADPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

namespace mlir::flash::unpad {
namespace {

class Rewriter {
public:
  Rewriter(Block &block, const Plan &plan);

  void build(const Step &step);

  /// Moves the dense users over to the new ops, and erases the old ones.
  void finish(const FrozenRewritePatternSet &sizePatterns);

private:
  PackedBatch *tablesFor(const Batch *batch);
  void define(Emitter &emit, const Step &step, ValueRange packed, ArrayRef<Placement> placements);

  Block &block;
  OpBuilder builder;
  DenseMap<Operation *, unsigned> places;        ///< Of the old ops.
  DenseMap<const Batch *, Operation *> earliest; ///< The first old op after each batch's mask.
  DenseMap<const Batch *, std::unique_ptr<PackedBatch>> tables;
  AttentionPacker attentionPacker;
  SmallVector<std::pair<Value, Value>> restored;
  DenseSet<Operation *> replaced;
};

} // namespace

Rewriter::Rewriter(Block &block, const Plan &plan)
    : block(block), builder(block.getParentOp()->getContext()) {
  for (Operation &op : block)
    places.try_emplace(&op, places.size());
  for (const Batch &batch : plan.batches) {
    Operation *mask = batch.valid.getDefiningOp();
    earliest[&batch] = places.contains(mask) ? mask->getNextNode() : &block.front();
  }
}

PackedBatch *Rewriter::tablesFor(const Batch *batch) {
  if (!batch)
    return nullptr;
  std::unique_ptr<PackedBatch> &packed = tables[batch];
  if (!packed) {
    Emitter emit(builder, earliest[batch]);
    emit.setLoc(batch->valid.getLoc());
    packed = std::make_unique<PackedBatch>(emit, *batch);
  }
  return packed.get();
}

void Rewriter::define(Emitter &emit, const Step &step, ValueRange packed,
                      ArrayRef<Placement> placements) {
  for (auto [dense, result, placement] : llvm::zip(step.op->getResults(), packed, placements)) {
    PackedBatch &batch = *tablesFor(placement.batch);
    batch.define(dense, placement, result);

    // One pad serves all dense users.
    const auto exits = llvm::filter_to_vector(
        step.exits, [value = dense](const Exit &exit) { return exit.use->get() == value; });
    Value padded[2];
    for (const Exit &exit : exits) {
      Value &form = padded[exit.readsEnds];
      if (!form)
        form = batch.pad(emit, result, placement, dense.getType(), exit.readsEnds);
      exit.use->set(form);
    }
  }
}

void Rewriter::build(const Step &step) {
  Emitter emit(builder, step.op);
  replaced.insert(step.op);
  if (const auto *tokenwise = std::get_if<PackedTokenwise>(&step.how)) {
    // The packed op may ask for the sizes of the dense one's results. And an op that precedes the
    // mask has only packed users, so it can wait.
    const Placement &placement = tokenwise->results.front();
    emit.setInsertionPointAfter(step.op);
    if (Operation *first = earliest[placement.batch]; places[step.op] < places[first])
      emit.setInsertionPoint(first);
    define(emit, step, packTokenwise(emit, step.op, *tokenwise, *tablesFor(placement.batch)),
           tokenwise->results);
    return;
  }

  const auto &how = std::get<PackedAttention>(step.how);
  PackedBatch *queries = tablesFor(how.queries), *keys = tablesFor(how.keys);
  const SmallVector<Value> results =
      attentionPacker.pack(emit, cast<AttentionOp>(step.op), how, queries, keys);
  if (!how.restoresResults) {
    const auto placementOf = [&](OpResult old) { return how.placements.at(getResultRow(old)); };
    return define(emit, step, results, llvm::map_to_vector(step.op->getOpResults(), placementOf));
  }
  for (auto [old, result] : llvm::zip(step.op->getResults(), results))
    restored.emplace_back(old, result);
}

void Rewriter::finish(const FrozenRewritePatternSet &sizePatterns) {
  for (auto [old, result] : restored)
    old.replaceAllUsesWith(result);

  // A dense op must not be kept for its shape alone.
  SmallVector<Operation *> sizes;
  block.walk([&](tensor::DimOp size) {
    if (places.contains(size.getSource().getDefiningOp()))
      sizes.push_back(size);
  });
  (void)applyOpPatternsGreedily(
      sizes, sizePatterns,
      GreedyRewriteConfig().setStrictness(GreedyRewriteStrictness::ExistingAndNewOps));

  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (replaced.contains(&op) ? op.use_empty() : isOpTriviallyDead(&op))
      op.erase();
}

namespace {

struct UnpadPass : impl::UnpadPassBase<UnpadPass> {
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet patterns(context);
    tensor::DimOp::getCanonicalizationPatterns(patterns, context);
    memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
    sizePatterns = std::move(patterns);
    return success();
  }

  void runOnOperation() override {
    // Inner blocks come first, since rewriting an outer one may erase them.
    SmallVector<Block *> blocks;
    getOperation()->walk([&](Block *block) {
      if (llvm::any_of(block->getOps<AttentionOp>(),
                       [](AttentionOp op) { return op.getQueryValid() || op.getKeyValid(); }))
        blocks.push_back(block);
    });
    DenseSet<StringAttr> called;
    getOperation()->walk([&](Operation *op) {
      op->getAttrDictionary().walk(
          [&](SymbolRefAttr symbol) { called.insert(symbol.getLeafReference()); });
    });

    for (Block *block : blocks) {
      // Only the user ignores padded rows. A caller within the module may do anything with them.
      auto function = dyn_cast<FunctionOpInterface>(block->getParentOp());
      const bool isCalled = function && called.contains(function.getNameAttr());
      if (isCalled && paddedRows == PaddedRows::Zero)
        emitRemark(function.getLoc())
            << "padded-rows=zero does not apply to @" << function.getName()
            << ", since its caller may read padded rows; inline it first";
      const bool returnsToUser =
          function && !isCalled && block->back().hasTrait<OpTrait::ReturnLike>();
      const Plan plan =
          makePlan(*block, {paddedRows == PaddedRows::Zero && returnsToUser, skipCopies});
      Rewriter rewriter(*block, plan);
      for (const Step &step : plan.steps)
        rewriter.build(step);
      rewriter.finish(sizePatterns);
    }
  }

  FrozenRewritePatternSet sizePatterns;
};

} // namespace
} // namespace mlir::flash::unpad
