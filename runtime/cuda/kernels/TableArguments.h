// What the host passes to the kernel that checks tables, and what that leaves behind.
#ifndef FLASHRT_CUDA_KERNELS_TABLEARGUMENTS_H
#define FLASHRT_CUDA_KERNELS_TABLEARGUMENTS_H

#include "common/TableFault.h"

namespace flashrt::cuda {

constexpr int kTableWarps = 4;

/// A view that the call writes, with what the indices along each axis belong to.
struct Result {
  enum Kind { Shared, Sequences, PackedQueries, PackedKeys };
  struct Axis {
    Kind kind;
    int64_t size;
  };

  flashrt_view view;
  Axis axes[4];
};

struct TableArguments {
  static constexpr int kMostResults = 12;

  Problem problem;
  int resultCount;
  Result results[kMostResults];
};

/// The variable `first_fault`, of which each context has one. The host frees it once it is written.
struct FaultRecord {
  static constexpr int kFree = 0, kClaimed = 1, kWritten = 2;

  int state = kFree;
  TableFault fault;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_TABLEARGUMENTS_H
