#include "HeadDealer.h"

#include "flash/Dialect/DataOps.h"

#include <numeric>

namespace mlir::flash::parallel {

HeadDealer::HeadDealer(RankEmitter &emit, int64_t heads, int64_t keyHeads) : emit(emit) {
  const int64_t perRank = llvm::divideCeilSigned(heads, emit.ranks), group = heads / keyHeads;

  // 1. Each group has ranks of its own.
  if (const int64_t ranksPerGroup = emit.ranks / keyHeads;
      ranksPerGroup > 0 && llvm::divideCeilSigned(group, ranksPerGroup) == perRank) {
    queries = {heads, perRank, /*span=*/group, /*room=*/ranksPerGroup * perRank};
    keys = {keyHeads, /*perRank=*/1, /*span=*/1, /*room=*/ranksPerGroup};
    return;
  }

  // 2. Heads are dealt in order.
  const int64_t splitGroup = std::gcd(group, perRank), slots = emit.ranks * perRank;
  queries = {heads, perRank, /*span=*/slots, /*room=*/slots};
  keys = {keyHeads, perRank / splitGroup, /*span=*/1, /*room=*/group / splitGroup};
  for (int64_t first = 0; first < heads; first += perRank) {
    const int64_t last = std::min(first + perRank, heads) - 1;
    parcelSize = std::max(parcelSize, last / group - first / group + 1);
  }
}

Value HeadDealer::takeOwn(Value whole, HeadAxis axis, Copies copies) {
  const Slots &slots = slotsOf(axis);
  const Value count = emit.index(slots.perRank), first = emit.mul(emit.rank(), count);
  if (isOnePerHead(slots))
    return emit.range(whole, axis.dim, first, count);
  return emit.take(whole, axis.dim, count,
                   [&](Value own) { return headIn(emit.add(first, own), slots, copies); });
}

Value HeadDealer::deal(Slice slice, HeadAxis axis, Copies copies) {
  slice.local =
      usesParcels(axis) ? packParcels(slice.local, axis.dim) : fillSlots(slice.local, axis, copies);
  const Value received = emit.tradeForHeads(slice, axis.dim);
  return usesParcels(axis) ? openParcel(received, axis.dim, copies) : received;
}

Value HeadDealer::gather(Value own, HeadAxis axis) {
  return emptySlots(emit.allGather(own, axis.dim), axis);
}

Value HeadDealer::collect(Value own, HeadAxis axis, int64_t tokenDim) {
  const Value sent = usesParcels(axis) ? sumIntoParcel(own, axis.dim) : own;
  const Value received = emit.tradeForTokens(sent, axis.dim, tokenDim);
  return usesParcels(axis) ? sumParcels(received, axis.dim) : emptySlots(received, axis);
}

Value HeadDealer::getFirstHead() {
  return headIn(emit.mul(emit.rank(), emit.index(queries.perRank)), queries, Copies::Alike).index;
}

//===----------------------------------------------------------------------===//
// Slots
//===----------------------------------------------------------------------===//

Source HeadDealer::headIn(Value slot, const Slots &slots, Copies copies) {
  const Value span = emit.index(slots.span), room = emit.index(slots.room);
  const Value first = emit.mul(emit.div(slot, room), span), place = emit.rem(slot, room);
  const Value head = emit.add(first, emit.min(place, emit.index(slots.span - 1)));
  Source source{emit.min(head, emit.index(slots.heads - 1))};
  if (copies == Copies::Zero)
    source.isReal = emit.all({emit.less(place, span), emit.less(head, emit.index(slots.heads))});
  return source;
}

/// All ranks' slots, from heads.
Value HeadDealer::fillSlots(Value tensor, HeadAxis axis, Copies copies) {
  const Slots &slots = slotsOf(axis);
  const int64_t count = emit.ranks * slots.perRank;
  const Type allHeads = withSize(tensor.getType(), axis.dim, slots.heads);
  if (isOnePerHead(slots))
    return emit.castTo(tensor, allHeads);
  if (axis.countsKeys && copies == Copies::Alike && count == slots.heads * slots.room)
    return RepeatKvOp::create(emit, emit.castTo(tensor, allHeads), axis.dim, slots.room);
  return emit.take(tensor, axis.dim, emit.index(count),
                   [&](Value slot) { return headIn(slot, slots, copies); });
}

/// Heads, from all ranks' slots.
Value HeadDealer::emptySlots(Value tensor, HeadAxis axis) {
  const Slots &slots = slotsOf(axis);
  const Value count = emit.index(slots.heads), room = emit.index(slots.room);
  if (axis.countsKeys && slots.room > 1)
    return emit.sumRuns(tensor, axis.dim, room, emit.sizesWith(tensor, axis.dim, count));
  const bool copiesComeLast = slots.span == slots.room || slots.span == slots.heads;
  if (copiesComeLast)
    return emit.trim(tensor, axis.dim, count);
  return emit.take(tensor, axis.dim, count, [&](Value head) {
    const Value span = emit.index(slots.span);
    return Source{emit.add(emit.mul(emit.div(head, span), room), emit.rem(head, span))};
  });
}

//===----------------------------------------------------------------------===//
// Parcels: place j of a rank's parcel holds key head firstKeyHead(rank) + j
//===----------------------------------------------------------------------===//

Value HeadDealer::firstKeySlot(Value rank) { return emit.mul(rank, emit.index(keys.perRank)); }

Value HeadDealer::firstKeyHead(Value rank) {
  return emit.div(firstKeySlot(rank), emit.index(keys.room));
}

/// All ranks' parcels, from key heads.
Value HeadDealer::packParcels(Value tensor, int64_t dim) {
  return emit.take(tensor, dim, emit.index(emit.ranks * parcelSize), [&](Value place) {
    const Value size = emit.index(parcelSize);
    const Value head = emit.add(firstKeyHead(emit.div(place, size)), emit.rem(place, size));
    return Source{emit.min(head, emit.index(keys.heads - 1))};
  });
}

/// This rank's slots, from its parcel.
Value HeadDealer::openParcel(Value parcel, int64_t dim, Copies copies) {
  const Value rank = emit.rank();
  return emit.take(parcel, dim, emit.index(keys.perRank), [&](Value own) {
    const Value slot = emit.add(firstKeySlot(rank), own);
    const Value place = emit.sub(emit.div(slot, emit.index(keys.room)), firstKeyHead(rank));
    return Source{emit.min(place, emit.index(parcelSize - 1)), headIn(slot, keys, copies).isReal};
  });
}

/// This rank's parcel of gradients, from its slots. A head's slots start at head * room, and those
/// that are this rank's are summed.
Value HeadDealer::sumIntoParcel(Value slots, int64_t dim) {
  const Value rank = emit.rank(), room = emit.index(keys.room);
  return emit.sum(slots, dim, emit.index(parcelSize), [&](Value place) {
    const Value head = emit.add(firstKeyHead(rank), place);
    const Value start = emit.sub(emit.mul(head, room), firstKeySlot(rank));
    return Terms{emit.max(start, emit.index(0)),
                 emit.min(emit.add(start, room), emit.index(keys.perRank)),
                 [](Value own) { return own; }};
  });
}

/// The key heads' gradients, from the parcels of the ranks that have slots for each. In the second
/// example, head 1 sums place 1 of rank 0 and place 0 of rank 1.
Value HeadDealer::sumParcels(Value parcels, int64_t dim) {
  const Value perRank = emit.index(keys.perRank);
  return emit.sum(parcels, dim, emit.index(keys.heads), [&](Value head) {
    const Value firstSlot = emit.mul(head, emit.index(keys.room));
    const Value lastSlot = emit.add(firstSlot, emit.index(keys.room - 1));
    const auto placeAt = [this, head](Value rank) {
      return emit.add(emit.mul(rank, emit.index(parcelSize)), emit.sub(head, firstKeyHead(rank)));
    };
    return Terms{emit.div(firstSlot, perRank), emit.add(emit.div(lastSlot, perRank), emit.index(1)),
                 placeAt};
  });
}

} // namespace mlir::flash::parallel
