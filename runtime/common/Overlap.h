// Whether strided views share memory. Views may interleave without doing so, as the heads of a
// fused QKV projection do, so comparing their spans is not enough.
#ifndef FLASHRT_COMMON_OVERLAP_H
#define FLASHRT_COMMON_OVERLAP_H

#include "flashrt/flashrt.h"

#include <array>

namespace flashrt {

/// A view that has elements, and whose span has been checked to fit in memory.
struct SizedView {
  const flashrt_view &view;
  const std::array<int64_t, 4> &sizes;
};

/// Whether two of its elements are one. This is exact, and at worst as slow as visiting them all.
bool overlapsItself(SizedView a);

/// Whether they have a byte in common. It is false, too, where a short search cannot tell.
bool overlap(SizedView a, SizedView b);

} // namespace flashrt

#endif // FLASHRT_COMMON_OVERLAP_H
