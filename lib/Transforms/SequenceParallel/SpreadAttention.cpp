// The exchange of DeepSpeed-Ulysses: ranks trade their slices of the tokens for slices of the
// heads.
//
//   %out = flash.attention %q, %k, %v   =>   %q' = shard.all_to_all %q   [S/n, H] -> [S, H/n]
//                                            ... and %k, %v
//                                            %out' = flash.attention %q', %k', %v'
//                                            %out = shard.all_to_all %out'
#include "SpreadAttention.h"

#include "HeadDealer.h"
#include "flash/Dialect/Functions.h"
#include "flash/Dialect/RunTimeChecks.h"

namespace mlir::flash::parallel {

static std::optional<HeadAxis> findHeads(const View &view) {
  const View::Axis *axis = view.findAxis({Extent::QueryHeads, Extent::KeyHeads});
  if (!axis)
    return std::nullopt;
  return HeadAxis{axis->dim, axis->extent == Extent::KeyHeads};
}

static const View::Axis *findTokens(const View &view) {
  return view.findAxis({Extent::Queries, Extent::QueryTokens, Extent::Keys, Extent::KeyTokens});
}

namespace {

class Spreader {
public:
  Spreader(Slicer &slicer, OwnHeads &ownHeads, Operation *op)
      : slicer(slicer), ownHeads(ownHeads), emit(op, slicer.ranks), call(op),
        dealer(emit, call.shape.getStaticSize(Extent::QueryHeads),
               call.shape.getStaticSize(Extent::KeyHeads)) {}

  void run() {
    emitSizeChecks(emit, call.op);
    call.forEachOperand([&](const View &view, Value &operand) { operand = spread(view); });

    // Each head keeps its number, and so its draws.
    if (call.options.dropout) {
      Value &first = call.operands.firstHead;
      first = first ? emit.add(first, dealer.getFirstHead()) : dealer.getFirstHead();
    }

    // Functions read their captures whole, by the heads' old numbers.
    Region functions;
    if (call.options.functions) {
      call.options.functions = copyFunctions(call.options.functions, functions);
      lookUpArgument(call.options.functions, call.operands.captures, FunctionArg::Head,
                     listOwnHeads(), FunctionArg::Head);
    }
    if (call.gradients)
      for (Value &sums : call.gradients->captureSums)
        sums = keepOnFirstRank(sums);

    Operation *local = call.rebuild(emit);
    for (auto [result, own] : llvm::zip_equal(call.op->getOpResults(), local->getResults())) {
      if (getResultRow(result))
        collect(result, own);
      else
        slicer.setShared(result, emit.allSum(own));
    }
    slicer.retire(call.op);
  }

private:
  /// What stands for an operand in this rank's op; null if it needs none.
  Value spread(const View &view) {
    // Only a packed batch leaves parts of a destination as they were.
    if (view.isResult)
      return call.operands.queryStarts || call.operands.keyStarts ? takeHeads(view, Copies::Zero)
                                                                  : nullptr;
    if (view.row->role == OperandRole::Result)
      if (const Value own = ownHeads.lookup(view.value); own && dealsAlike(view.value))
        return own;
    return takeHeads(view, view.row->role == OperandRole::Incoming ? Copies::Zero : Copies::Alike);
  }

  /// This rank's part of an operand, by its axes:
  ///
  ///   heads   tokens
  ///   no      either   all of it; but if the ranks' results are summed, only on the first
  ///   yes     no       its own heads, from the whole
  ///   yes     yes      its own heads, by an exchange; or from the whole, if it has a term whole
  Value takeHeads(const View &view, Copies copies) {
    const std::optional<HeadAxis> heads = findHeads(view);
    const View::Axis *tokens = findTokens(view);
    if (!heads)
      return copies == Copies::Zero ? keepOnFirstRank(view.value) : view.value;
    if (!tokens || (view.mayBroadcast && !slicer.isSpreadAlong(view.value, tokens->dim)))
      return dealer.takeOwn(view.value, *heads, copies);
    return dealer.deal(slicer.getSlice(view.value, tokens->dim), *heads, copies);
  }

  Value listOwnHeads() {
    const OpFoldResult count = emit.getIndexAttr(call.shape.getStaticSize(Extent::QueryHeads));
    const Value all = emit.generic({}, Access::identity(emit.empty(count, emit.getIndexType())),
                                   [&](ValueRange) { return emit.loopIndex(0); });
    return dealer.takeOwn(all, {/*dim=*/0, /*countsKeys=*/false}, Copies::Alike);
  }

  Value keepOnFirstRank(Value tensor) {
    const Value isFirst = emit.equal(emit.rank(), emit.index(0));
    return emit.generic({}, Access::identity(tensor), [&](ValueRange in) {
      return emit.select(isFirst, in[0], emit.zero(in[0].getType()));
    });
  }

  /// Whether the forward op that gave this result has its heads in the same slots as this op.
  bool dealsAlike(Value result) const {
    const AttentionCall forward(result.getDefiningOp());
    return forward.options.layouts == call.options.layouts &&
           llvm::all_of(std::array{Extent::QueryHeads, Extent::KeyHeads}, [&](Extent heads) {
             return forward.shape.getStaticSize(heads) == call.shape.getStaticSize(heads);
           });
  }

  /// Replaces a result, given this rank's part of it. One with heads and tokens is traded back, one
  /// with heads alone is gathered, and one without heads is summed.
  void collect(OpResult result, Value own) {
    const View &view = call.shape.getResultView(result);
    const std::optional<HeadAxis> heads = findHeads(view);
    if (const View::Axis *tokens = findTokens(view); heads && tokens) {
      slicer.setSpread(emit, result, dealer.collect(own, *heads, tokens->dim), tokens->dim,
                       emit.dim(own, tokens->dim));
      if (!call.gradients)
        ownHeads[result] = own;
      return;
    }
    const Value whole = heads ? dealer.gather(own, *heads) : emit.allSum(own);
    slicer.setShared(result, emit.castTo(whole, result.getType()));
  }

  Slicer &slicer;
  OwnHeads &ownHeads;
  RankEmitter emit;
  AttentionCall call;
  HeadDealer dealer;
};

} // namespace

/// A rank can take its part along one axis of heads. Results are summed over the ranks that share a
/// key head, or over all of them, which is right only for a gradient.
static bool canSpread(const View &view) {
  const bool hasQueryHeads = view.findAxis(Extent::QueryHeads);
  if (hasQueryHeads && view.findAxis(Extent::KeyHeads))
    return false;
  return hasQueryHeads || !view.isResult || view.row->role == OperandRole::Gradient;
}

std::string findObstacle(const AttentionCall &call) {
  if (call.hasBufferSemantics())
    return "it is on memrefs";
  for (const Extent extent : {Extent::QueryHeads, Extent::KeyHeads})
    if (const int64_t count = call.shape.getStaticSize(extent); count <= 0)
      return count == 0 ? "it has no heads" : "its head counts are dynamic";
  for (const View &view : call.shape.getViews()) {
    if (view.findAxis(Extent::PageSize))
      return "its keys are in a paged cache";
    if (!canSpread(view))
      return ("the axes of its " + view.name + " cannot be divided by heads").str();
  }
  return {};
}

void spreadAttention(Slicer &slicer, OwnHeads &ownHeads, Operation *op) {
  Spreader(slicer, ownHeads, op).run();
}

} // namespace mlir::flash::parallel
