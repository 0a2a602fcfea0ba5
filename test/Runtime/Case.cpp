#include "Case.h"

#include "reference/Rounding.h"

namespace conformance {
namespace {

At collapse(At at, const std::array<bool, 4> &broadcast) {
  return {broadcast[0] ? 0 : at.b, broadcast[1] ? 0 : at.h, broadcast[2] ? 0 : at.i,
          broadcast[3] ? 0 : at.j};
}

float cached(const Case &c, const Field &field, At at) {
  if (at.i < c.sharedPages * c.pageSize)
    at.b = 0;
  return roundTo(c.dtype, field(collapse(at, c.broadcastKeys)));
}

} // namespace

double uniform(At at, int seed) {
  uint64_t state = seed;
  for (int64_t part : {at.b, at.h, at.i, at.j, int64_t{0}}) {
    state = (state + part + 1) * 0x9e3779b97f4a7c15;
    state ^= state >> 29;
  }
  return double(state >> 11) * 0x1p-53;
}

Field noise(int seed) {
  return [seed](At at) { return (uniform(at, seed) - 0.5) * std::sqrt(12.0); };
}

float roundTo(flashrt_dtype dtype, double value) {
  if (dtype == FLASHRT_F32)
    return float(value);
  const flashrt::reference::ShortFloat format(dtype);
  return float(format.decode(format.encode(value)));
}

int64_t Case::sequences() const {
  const size_t listed = std::max(queryLengths.size(), keyLengths.size());
  return listed > 0 ? int64_t(listed) : batch;
}

int64_t Case::offset(int64_t b) const {
  if (!offsets.empty())
    return offsets[b];
  return bottomRight ? keyCount(b) - queryCount(b) : 0;
}

Index Case::scoreSizes() const {
  return {sequences(), heads, queryLengths.empty() ? queries : std::ranges::max(queryLengths),
          keyLengths.empty() ? keys : std::ranges::max(keyLengths)};
}

Index Case::biasSizes() const {
  Index sizes = scoreSizes();
  for (int axis = 0; axis < 4; ++axis)
    sizes[axis] = broadcast[axis] ? 1 : sizes[axis];
  return sizes;
}

float Case::gradOutputAt(At at) const { return roundTo(dtype, gradOutput(at)); }
float Case::queryAt(At at) const { return roundTo(dtype, query(at)); }
float Case::keyAt(At at) const { return cached(*this, key, at); }
float Case::valueAt(At at) const { return cached(*this, value, at); }
bool Case::maskAt(At at) const { return mask(collapse(at, broadcast)) != 0; }

float Case::biasAt(At at) const {
  return roundTo(biasLikeQuery ? dtype : FLASHRT_F32, bias(collapse(at, broadcast)));
}

} // namespace conformance
