// Two elements coincide when a sum of strides, each times a difference of indices, equals the
// distance between their views. The search fixes the factor of the largest stride first. In
// ordinary layouts the smaller strides together reach less than one step of it, which leaves one or
// two to try.
#include "common/Overlap.h"

#include "common/Problem.h"

#include <algorithm>

namespace flashrt {
namespace {

/// The sums of some strides, each times a factor between two bounds.
class StrideSums {
public:
  void add(int64_t stride, int64_t low, int64_t high) {
    least += std::min(stride * low, stride * high);
    if (stride == 0 || low == high)
      return;
    stride = std::abs(stride);
    reach += stride * (high - low);
    Term *place = std::find_if(terms, terms + count, [&](Term t) { return t.stride <= stride; });
    if (place == terms + count || place->stride != stride) {
      std::copy_backward(place, terms + count, terms + count + 1);
      *place = {stride, 0};
      ++count;
    }
    place->steps += high - low;
  }

  /// Gives up, and says no, after `tries` choices of a factor.
  bool include(int64_t sum, int64_t tries) const { return search(0, sum - least, reach, tries); }

private:
  /// Each factor runs from 0 to `steps`.
  struct Term {
    int64_t stride, steps;
  };

  /// Whether the terms from `first` on, which reach as far as `left`, can make up `rest`.
  bool search(int first, int64_t rest, int64_t left, int64_t &tries) const {
    if (rest < 0 || rest > left || first == count)
      return rest == 0;
    const auto [stride, steps] = terms[first];
    left -= stride * steps;
    for (int64_t factor = std::min(steps, rest / stride);
         factor >= 0 && rest - factor * stride <= left && tries-- > 0; --factor)
      if (search(first + 1, rest - factor * stride, left, tries))
        return true;
    return false;
  }

  Term terms[9]; // By falling stride: two views' axes, and the bytes of an element.
  int count = 0;
  int64_t least = 0, reach = 0;
};

} // namespace

bool overlapsItself(SizedView a) {
  // Order the two elements so that the first index in which they differ rises.
  for (int first = 0; first < 4; ++first) {
    if (a.sizes[first] == 1)
      continue;
    StrideSums sums;
    sums.add(a.view.strides[first], 1, a.sizes[first] - 1);
    for (int axis = first + 1; axis < 4; ++axis)
      sums.add(a.view.strides[axis], 1 - a.sizes[axis], a.sizes[axis] - 1);
    if (sums.include(0, INT64_MAX))
      return true;
  }
  return false;
}

bool overlap(SizedView a, SizedView b) {
  constexpr int64_t tries = 1024;
  const int64_t sizeA = elementSize(a.view.dtype), sizeB = elementSize(b.view.dtype);
  StrideSums sums;
  sums.add(1, 1 - sizeB, sizeA - 1);
  for (int axis = 0; axis < 4; ++axis) {
    sums.add(a.view.strides[axis] * sizeA, 0, a.sizes[axis] - 1);
    sums.add(b.view.strides[axis] * sizeB, 1 - b.sizes[axis], 0);
  }
  const auto distance =
      int64_t(reinterpret_cast<uintptr_t>(b.view.data) - reinterpret_cast<uintptr_t>(a.view.data));
  return sums.include(clampIndex(distance, -4 * farAway, 4 * farAway), tries);
}

} // namespace flashrt
