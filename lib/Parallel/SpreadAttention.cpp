//   %out = flash.attention %q, %k, %v   =>   %q' = shard.all_to_all %q   [S/n, H] -> [S, H/n]
//                                            ... and %k, %v
//                                            %out' = flash.attention %q', %k', %v'
//                                            %out = shard.all_to_all %out'
#include "SpreadAttention.h"

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

namespace mlir::flash::parallel {
namespace {

/// Which heads each rank takes. An all-to-all moves equal pieces, so every rank has as many *slots*
/// for heads, and those left over hold copies whose results are dropped.
struct HeadPlan {
  HeadPlan(int64_t heads, int64_t keyHeads, int64_t ranks)
      : heads(heads), keyHeads(keyHeads), perRank(llvm::divideCeil(heads, ranks)) {
    const int64_t group = heads / keyHeads, ranksPerGroup = ranks / keyHeads;
    if (ranksPerGroup > 0 && llvm::divideCeilSigned(group, ranksPerGroup) == perRank) {
      // Each group has ranks of its own, which then need one key head each.
      span = group;
      room = ranksPerGroup * perRank;
      repeats = ranksPerGroup;
      keysSent = keysPerRank = 1;
      return;
    }
    // Heads are dealt in order, and groups are split until none straddles two ranks.
    const int64_t localGroup = std::gcd(group, perRank);
    span = room = ranks * perRank;
    repeats = group / localGroup;
    keysPerRank = perRank / localGroup;
    for (int64_t first = 0; first < heads; first += perRank)
      keysSent =
          std::max(keysSent, (std::min(first + perRank, heads) - 1) / group - first / group + 1);
  }

  int64_t heads, keyHeads;
  int64_t perRank, keysPerRank; ///< Slots.
  int64_t span, room;           ///< Each `span` query heads start a block of `room` slots.
  int64_t repeats;              ///< Each key head fills so many slots in a row.

  /// The most distinct key heads on one rank. If that is fewer than its slots, only those are
  /// exchanged, as the rank's *parcel*, and it repeats them itself.
  int64_t keysSent = 0;
};

/// What the slots left over, and the repeats of a key head, hold.
enum class Copies {
  Alike,
  Zero ///< For what is summed over slots, or would make a copy's gradients count.
};

class Spreader {
public:
  Spreader(Slicer &slicer, OwnHeads &ownHeads, Operation *op)
      : slicer(slicer), ownHeads(ownHeads), emit(op, slicer.ranks), call(op),
        plan(call.shape.getStaticSize(Extent::QueryHeads),
             call.shape.getStaticSize(Extent::KeyHeads), slicer.ranks) {}

  void run() {
    emitSizeChecks(emit, call.op);
    spreadOperands();
    Operation *local = call.rebuild(emit);
    for (OpResult result : call.op->getResults())
      collect(result, local->getResult(result.getResultNumber()));
    slicer.retire(call.op);
  }

private:
  //===--------------------------------------------------------------------===//
  // Slots
  //===--------------------------------------------------------------------===//

  static bool isKey(const View::Axis &heads) { return heads.extent == Extent::KeyHeads; }
  int64_t slotsPerRank(const View::Axis &heads) const {
    return isKey(heads) ? plan.keysPerRank : plan.perRank;
  }

  /// Whether slot n is simply head n.
  bool isExact(const View::Axis &heads) const {
    return emit.ranks * slotsPerRank(heads) == (isKey(heads) ? plan.keyHeads : plan.heads);
  }

  Source headOf(Value slot, bool isKeySlot, Copies copies) {
    const Value span = emit.index(isKeySlot ? 1 : plan.span);
    const Value room = emit.index(isKeySlot ? plan.repeats : plan.room);
    const Value count = emit.index(isKeySlot ? plan.keyHeads : plan.heads), one = emit.index(1);
    const Value first = emit.mul(emit.div(slot, room), span), place = emit.rem(slot, room);
    const Value head = emit.add(first, emit.min(place, emit.sub(span, one)));
    return {emit.min(head, emit.sub(count, one)),
            copies == Copies::Zero ? emit.all({emit.less(place, span), emit.less(head, count)})
                                   : Value()};
  }

  /// All ranks' slots, from heads.
  Value fillSlots(Value tensor, const View::Axis &heads, Copies copies) {
    const int64_t slots = emit.ranks * slotsPerRank(heads);
    if (isExact(heads))
      return emit.castTo(tensor, withSize(tensor.getType(), heads.dim, slots));
    if (isKey(heads) && copies == Copies::Alike && slots == plan.keyHeads * plan.repeats) {
      tensor = emit.castTo(tensor, withSize(tensor.getType(), heads.dim, plan.keyHeads));
      return RepeatKvOp::create(emit, tensor, heads.dim, plan.repeats);
    }
    return emit.take(tensor, heads.dim, emit.index(slots),
                     [&](Value slot) { return headOf(slot, isKey(heads), copies); });
  }

  /// This rank's slots, from heads.
  Value fillOwnSlots(Value tensor, const View::Axis &heads, Copies copies) {
    const Value count = emit.index(slotsPerRank(heads)), first = emit.mul(emit.rank(), count);
    if (isExact(heads))
      return emit.range(tensor, heads.dim, first, count);
    return emit.take(tensor, heads.dim, count, [&](Value slot) {
      return headOf(emit.add(first, slot), isKey(heads), copies);
    });
  }

  /// Heads, from all ranks' slots. Key heads come back only as gradients, so repeats are summed.
  Value emptySlots(Value tensor, const View::Axis &heads) {
    const Value count = emit.index(isKey(heads) ? plan.keyHeads : plan.heads);
    if (isKey(heads) && plan.repeats > 1)
      return emit.sumRuns(tensor, heads.dim, emit.index(plan.repeats),
                          emit.sizesWith(tensor, heads.dim, count));
    if (isKey(heads) || plan.span == plan.room || plan.span == plan.heads)
      return emit.trim(tensor, heads.dim, count);
    return emit.take(tensor, heads.dim, count, [&](Value head) {
      const Value span = emit.index(plan.span);
      const Value block = emit.mul(emit.div(head, span), emit.index(plan.room));
      return Source{emit.add(block, emit.rem(head, span))};
    });
  }

  //===--------------------------------------------------------------------===//
  // Parcels: place j of a rank's parcel holds key head firstKey(rank) + j
  //===--------------------------------------------------------------------===//

  bool usesParcels(const View::Axis &heads) const {
    return isKey(heads) && plan.keysSent < plan.keysPerRank;
  }

  Value firstSlot(Value rank) { return emit.mul(rank, emit.index(plan.keysPerRank)); }
  Value firstKey(Value rank) { return emit.div(firstSlot(rank), emit.index(plan.repeats)); }

  /// All ranks' parcels, from key heads.
  Value packParcels(Value tensor, int64_t dim) {
    return emit.take(tensor, dim, emit.index(emit.ranks * plan.keysSent), [&](Value place) {
      const Value size = emit.index(plan.keysSent);
      const Value head = emit.add(firstKey(emit.div(place, size)), emit.rem(place, size));
      return Source{emit.min(head, emit.index(plan.keyHeads - 1))};
    });
  }

  /// This rank's slots, from its parcel.
  Value openParcel(Value parcel, int64_t dim, Copies copies) {
    const Value rank = emit.rank();
    return emit.take(parcel, dim, emit.index(plan.keysPerRank), [&](Value own) {
      const Value slot = emit.add(firstSlot(rank), own);
      const Value place = emit.sub(emit.div(slot, emit.index(plan.repeats)), firstKey(rank));
      return Source{emit.min(place, emit.index(plan.keysSent - 1)),
                    headOf(slot, /*isKeySlot=*/true, copies).isReal};
    });
  }

  /// This rank's parcel of gradients, from its slots.
  Value sumIntoParcel(Value slots, int64_t dim) {
    const Value rank = emit.rank(), repeats = emit.index(plan.repeats);
    return emit.sum(slots, dim, emit.index(plan.keysSent), [&](Value place) {
      const Value head = emit.add(firstKey(rank), place);
      const Value start = emit.sub(emit.mul(head, repeats), firstSlot(rank));
      return Terms{emit.max(start, emit.index(0)),
                   emit.min(emit.add(start, repeats), emit.index(plan.keysPerRank)),
                   [](Value own) { return own; }};
    });
  }

  /// The key heads' gradients, from the parcels of the ranks that have slots for each.
  Value sumParcels(Value parcels, int64_t dim) {
    const Value repeats = emit.index(plan.repeats), each = emit.index(plan.keysPerRank);
    return emit.sum(parcels, dim, emit.index(plan.keyHeads), [&](Value head) {
      const Value start = emit.mul(head, repeats);
      const Value end = emit.add(start, emit.index(plan.repeats + plan.keysPerRank - 1));
      return Terms{emit.div(start, each), emit.div(end, each), [this, head](Value rank) {
                     const Value parcel = emit.mul(rank, emit.index(plan.keysSent));
                     return emit.add(parcel, emit.sub(head, firstKey(rank)));
                   }};
    });
  }

  //===--------------------------------------------------------------------===//
  // Operands and results
  //===--------------------------------------------------------------------===//

  static const View::Axis *findAxis(const View &view, ArrayRef<Extent> extents) {
    const View::Axis *found = llvm::find_if(view.axes, [&](const View::Axis &axis) {
      return llvm::is_contained(extents, axis.extent) && !view.broadcasts(axis);
    });
    return found == view.axes.end() ? nullptr : found;
  }
  static const View::Axis *findHeads(const View &view) {
    return findAxis(view, {Extent::QueryHeads, Extent::KeyHeads});
  }
  static const View::Axis *findTokens(const View &view) {
    return findAxis(view, {Extent::Queries, Extent::QueryTokens, Extent::Keys, Extent::KeyTokens});
  }

  /// Replaces an operand with this rank's heads of it.
  void spread(StringRef name, Value &operand, Copies copies = Copies::Alike) {
    if (!operand)
      return;
    const View &view = *call.shape.find(name);
    const View::Axis *heads = findHeads(view), *tokens = findTokens(view);
    if (!heads) {
      if (copies == Copies::Zero)
        keepOnFirstRank(operand);
      return;
    }
    // A term of the scores that every rank has whole needs no exchange.
    const std::optional<Slice> held = slicer.findSpread(operand);
    if (!tokens || (view.mayBroadcast && !(held && held->axis == TokenAxis{tokens->dim}))) {
      operand = fillOwnSlots(operand, *heads, copies);
      return;
    }
    Slice slice = slicer.getSlice(operand, {tokens->dim});
    slice.local = usesParcels(*heads) ? packParcels(slice.local, heads->dim)
                                      : fillSlots(slice.local, *heads, copies);
    operand = emit.tradeForHeads(slice, heads->dim);
    if (usesParcels(*heads))
      operand = openParcel(operand, heads->dim, copies);
  }

  void keepOnFirstRank(Value &tensor) {
    const Value isFirst = emit.equal(emit.rank(), emit.index(0));
    tensor = emit.take(tensor, 0, emit.dim(tensor, 0), [&](Value i) { return Source{i, isFirst}; });
  }

  void spreadSaved(StringRef name, Value &saved) {
    if (const Value own = ownHeads.lookup(saved); own && hasSamePlan(saved.getDefiningOp()))
      saved = own;
    else
      spread(name, saved);
  }

  bool hasSamePlan(Operation *op) const {
    const AttentionCall forward(op);
    return forward.options.layouts == call.options.layouts &&
           forward.shape.getStaticSize(Extent::QueryHeads) == plan.heads &&
           forward.shape.getStaticSize(Extent::KeyHeads) == plan.keyHeads;
  }

  /// Only a packed batch leaves parts of a destination as they were.
  void spreadDestination(StringRef name, Value &destination) {
    if (call.operands.queryStarts || call.operands.keyStarts)
      spread(name, destination, Copies::Zero);
    else
      destination = nullptr;
  }

  void spreadOperands() {
    AttentionOperands &operands = call.operands;
    spread("query", operands.query);
    spread("key", operands.key);
    spread("value", operands.value);
    spread("slopes", operands.slopes);
    spread("bias", operands.bias);
    spread("sinks", operands.sinks);
    spread("boolean_mask", operands.booleanMask);
    spreadDestination("output", operands.outputDestination);
    spreadDestination("lse", operands.lseDestination);
    spreadDestination("probabilities", operands.probabilitiesDestination);

    // Each head keeps its number, and so its draws.
    if (call.options.dropout) {
      const Value slot = emit.mul(emit.rank(), emit.index(plan.perRank));
      const Value first = headOf(slot, /*isKeySlot=*/false, Copies::Alike).index;
      operands.firstHead = operands.firstHead ? emit.add(operands.firstHead, first) : first;
    }

    if (!call.gradients)
      return;
    GradientOperands &gradients = *call.gradients;
    spreadSaved("output", gradients.output);
    spreadSaved("lse", gradients.lse);
    spread("grad_output", gradients.gradOutput, Copies::Zero);
    spread("grad_lse", gradients.gradLse, Copies::Zero);
    spreadDestination("grad_query", gradients.queryDestination);
    spreadDestination("grad_key", gradients.keyDestination);
    spreadDestination("grad_value", gradients.valueDestination);
    spreadDestination("grad_bias", gradients.biasDestination);
    spreadDestination("grad_sinks", gradients.sinksDestination);
  }

  const View &getView(OpResult result) const {
    static constexpr StringLiteral kForward[] = {"output", "lse", "probabilities"};
    static constexpr StringLiteral kBackward[] = {"grad_query", "grad_key", "grad_value",
                                                  "grad_bias"};
    auto gradient = dyn_cast<AttentionGradOp>(call.op);
    if (gradient && result == gradient.getGradSinks())
      return *call.shape.find("grad_sinks");
    return *call.shape.find((gradient ? kBackward : kForward)[result.getResultNumber()]);
  }

  /// Replaces a result, given this rank's heads of it.
  void collect(OpResult result, Value own) {
    const View &view = getView(result);
    const View::Axis *heads = findHeads(view), *tokens = findTokens(view);
    if (heads && tokens) {
      const Value sent = usesParcels(*heads) ? sumIntoParcel(own, heads->dim) : own;
      Slice slice = emit.tradeForTokens(sent, heads->dim, tokens->dim);
      slice.local = usesParcels(*heads) ? sumParcels(slice.local, heads->dim)
                                        : emptySlots(slice.local, *heads);
      slicer.setSpread(emit, result, slice);
      if (!call.gradients)
        ownHeads[result] = own;
      return;
    }
    const Value whole =
        heads ? emptySlots(emit.allGather(own, heads->dim), *heads) : emit.allSum(own);
    result.replaceAllUsesWith(emit.castTo(whole, result.getType()));
  }

  Slicer &slicer;
  OwnHeads &ownHeads;
  RankEmitter emit;
  AttentionCall call;
  HeadPlan plan;
};

} // namespace

StringRef findObstacle(const AttentionCall &call) {
  if (call.hasBufferSemantics())
    return "it is on memrefs";
  if (call.operands.pageTable)
    return "its keys are in a paged cache";
  for (const Extent extent : {Extent::QueryHeads, Extent::KeyHeads})
    if (const int64_t count = call.shape.getStaticSize(extent); count <= 0)
      return count == 0 ? "it has no heads" : "its head counts are dynamic";
  return {};
}

void spreadAttention(Slicer &slicer, OwnHeads &ownHeads, Operation *op) {
  Spreader(slicer, ownHeads, op).run();
}

} // namespace mlir::flash::parallel
