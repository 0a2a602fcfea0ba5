// A main loop needs its work item only on the few tiles that something cuts, and has no registers
// to carry it there. So loops are given a `recall`, whose call fetches the item.
#ifndef FLASHRT_CUDA_KERNELS_RECALL_CUH
#define FLASHRT_CUDA_KERNELS_RECALL_CUH

#include "KeyRows.cuh"
#include "Tilings.h"

namespace flashrt::cuda {

struct Recalled {
  WorkPlace place;
  KeySource source;
};
static_assert(sizeof(Recalled) <= kControlBytes);

/// Keeps the item in shared memory, `kOffset` bytes from its start. The whole block constructs and
/// changes it, and both end with a barrier.
template <int kOffset, int kKeyElementBytes = 2>
class RecallFromShared {
public:
  FLASHRT_DEVICE explicit RecallFromShared(const WorkItem &work) : args(work.args) {
    const KeySource found = KeySource::of(work, kKeyElementBytes);
    if (threadIdx.x == 0)
      kept() = {work, found};
    __syncthreads();
  }

  FLASHRT_DEVICE WorkItem operator()() const { return {args, kept().place}; }
  FLASHRT_DEVICE const KeySource &source() const { return kept().source; }

  /// No warp may have recalled the item since the last barrier.
  template <class Change>
  FLASHRT_DEVICE void change(Change function) {
    if (threadIdx.x == 0)
      function(kept().place);
    __syncthreads();
  }

  const Arguments &args;

private:
  static FLASHRT_DEVICE Recalled &kept() { return sharedAt<Recalled>(sharedBase() + kOffset); }
};

/// For kernels with registers to spare, or no shared memory.
class RecallFromRegisters {
public:
  FLASHRT_DEVICE explicit RecallFromRegisters(const WorkItem &work)
      : args(work.args), kept{work, KeySource::of(work, elementSize(args.problem.key.dtype))} {}

  FLASHRT_DEVICE WorkItem operator()() const {
    WorkItem work(args, kept.place);
    work.b = unhoisted(work.b); // Hoisted, each operand's address would take two registers.
    return work;
  }
  FLASHRT_DEVICE const KeySource &source() const { return kept.source; }

  template <class Change>
  FLASHRT_DEVICE void change(Change function) {
    function(kept.place);
  }

  const Arguments &args;

private:
  Recalled kept;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_RECALL_CUH
