// Which rows and keys a block of a forward launch takes. See Partials.
#ifndef FLASHRT_CUDA_KERNELS_SHARES_CUH
#define FLASHRT_CUDA_KERNELS_SHARES_CUH

#include "WorkItem.cuh"

namespace flashrt::cuda {

/// Of an item's keys, those that its parts divide among them.
FLASHRT_DEVICE KeySpan keysToSplit(const WorkItem &work, KeySpan keys) {
  const Partials::Stretch *real = work.args.partials.realKeys;
  return real ? keys.within({real[work.b].begin, real[work.b].end}) : keys;
}

/// Part `part` of a work item's keys. It has no rows if the block has nothing to do.
struct Share {
  WorkPlace place;
  int part;
  int parts;

  /// The whole warp must call this.
  static FLASHRT_DEVICE Share ofBlock(const Arguments &args, int block) {
    const Partials &partials = args.partials;
    const int slot = block - partials.wholeBlocks;
    TileIndex tile;
    int part = 0, parts = 1;
    bool idle = false;
    if (partials.firstSlots && slot >= 0) {
      const int b = lastSequence(args, [&](int at) { return partials.firstSlots[at] <= slot; });
      const unsigned index = slot - partials.firstSlots[b];
      const unsigned slots = partials.firstSlots[b + 1] - partials.firstSlots[b];
      parts = max(slots / stacksPerSequence(args), 1U);
      part = index % parts;
      tile = {b, int(index / parts) * args.schedule.stackedHeads.value, 0};
      idle = index >= slots;
    } else {
      unsigned item = block;
      if (slot >= 0) {
        parts = partials.splits;
        item = unsigned(slot) / parts;
        part = slot - item * parts;
      }
      tile = TileIndex::ofItem(args, item);
      idle = partials.firstSlots && partials.firstSlots[tile.b + 1] > partials.firstSlots[tile.b];
    }
    WorkPlace place = WorkPlace::of(args, tile);
    place.rows = idle ? 0 : place.rows;
    place = place.asUniform();
    place.slot = slot;
    return {place, uniform(part), uniform(parts)};
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_SHARES_CUH
