// Which heads each rank computes, and the moves between a tensor's heads and the ranks' slots.
//
// An all-to-all moves equal pieces, so every rank has the same number of *slots* for query heads,
// and the same number for key heads. Slots that are left over, in brackets below, hold a copy whose
// results are dropped. A rank's slots must themselves form an attention op, with groups of one
// size.
//
// 1. If giving each group ranks of its own takes no more slots, each rank needs one key head.
//    14 query heads in 2 groups, on 4 ranks:
//
//      rank           0          1            2           3
//      query slots    0 1 2 3    4 5 6 (6)    7 8 9 10    11 12 13 (13)
//      key slots      0          0            1           1
//
// 2. Otherwise query heads are dealt in order. Groups are split, and their key heads repeated,
// until
//    no group straddles two ranks. 12 query heads in 3 groups, on 2 ranks, make groups of 2:
//
//      rank           0               1
//      query slots    0 1 2 3 4 5     6 7 8 9 10 11
//      key slots      0   0   1       1   2   2
//      parcel         0 1             1 2
//
//    Repeats within a rank would be wasted traffic. So where they occur, only the rank's *parcel*
//    of distinct key heads is exchanged, and the rank fills its slots from that.
//
// Where the ranks divide the key heads, nothing is left over or repeated, and slot n is head n.
#ifndef FLASH_TRANSFORMS_SEQUENCEPARALLEL_HEADDEALER_H
#define FLASH_TRANSFORMS_SEQUENCEPARALLEL_HEADDEALER_H

#include "Ranks.h"

namespace mlir::flash::parallel {

/// The dimension of a tensor that counts query heads, or key heads.
struct HeadAxis {
  int64_t dim;
  bool countsKeys;
};

/// What the slots left over, and the repeats of a key head, hold.
enum class Copies {
  Alike,
  Zero ///< For what is summed over slots, or would make a copy's gradients count.
};

class HeadDealer {
public:
  HeadDealer(RankEmitter &emit, int64_t heads, int64_t keyHeads);

  /// This rank's slots, from a whole tensor with all heads.
  Value takeOwn(Value whole, HeadAxis axis, Copies copies);

  /// This rank's slots, from the slices of the tokens that all ranks hold.
  Value deal(Slice slice, HeadAxis axis, Copies copies);

  /// The opposites of these two. Key heads come back only as gradients, so repeats are summed.
  Value gather(Value own, HeadAxis axis);
  Value collect(Value own, HeadAxis axis, int64_t tokenDim);

  /// The query head in this rank's first slot.
  Value getFirstHead();

private:
  /// All ranks' slots for one kind of head, end to end. They come in blocks of `room` slots, each
  /// of which holds `span` heads and then copies of the last.
  ///
  ///                  heads   perRank   span   room
  ///   1. queries     14      4         7      8
  ///      keys        2       1         1      2
  ///   2. queries     12      6         12     12
  ///      keys        3       3         1      2
  struct Slots {
    int64_t heads, perRank, span, room;
  };

  const Slots &slotsOf(HeadAxis axis) const { return axis.countsKeys ? keys : queries; }
  bool isOnePerHead(const Slots &slots) const { return emit.ranks * slots.perRank == slots.heads; }
  Source headIn(Value slot, const Slots &slots, Copies copies);
  Value fillSlots(Value tensor, HeadAxis axis, Copies copies);
  Value emptySlots(Value tensor, HeadAxis axis);

  bool usesParcels(HeadAxis axis) const { return axis.countsKeys && parcelSize < keys.perRank; }
  Value firstKeySlot(Value rank);
  Value firstKeyHead(Value rank);
  Value packParcels(Value tensor, int64_t dim);
  Value openParcel(Value parcel, int64_t dim, Copies copies);
  Value sumIntoParcel(Value slots, int64_t dim);
  Value sumParcels(Value parcels, int64_t dim);

  RankEmitter &emit;
  Slots queries, keys;
  int64_t parcelSize = 1; ///< The most distinct key heads on one rank.
};

} // namespace mlir::flash::parallel

#endif // FLASH_TRANSFORMS_SEQUENCEPARALLEL_HEADDEALER_H
