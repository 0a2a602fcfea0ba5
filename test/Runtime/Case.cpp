#include "Case.h"

#include "reference/Rounding.h"

namespace conformance {
namespace {

At collapse(At at, const std::array<bool, 4> &broadcast) {
  return {broadcast[0] ? 0 : at.b, broadcast[1] ? 0 : at.h, broadcast[2] ? 0 : at.i,
          broadcast[3] ? 0 : at.j};
}

At storedAt(const Case &c, At at) {
  if (at.i < c.sharedPages * c.pageSize)
    at.b = 0;
  return collapse(at, c.broadcastKeys);
}

float cached(const Case &c, const Field &field, At at) {
  const double element = field(storedAt(c, at));
  if (!c.cacheType)
    return roundTo(c.dtype, element);
  const float scale = c.scaleAt(field, at);
  return scale * roundTo(*c.cacheType, element / scale);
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
  if (dtype == FLASHRT_I8)
    return float(std::rint(std::clamp(value, -128.0, 127.0)));
  if (dtype == FLASHRT_F8E4M3FN) {
    const double step = std::ldexp(1, std::clamp(std::ilogb(value), -6, 8) - 3);
    return float(step * std::rint(std::clamp(value, -448.0, 448.0) / step));
  }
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
float Case::valueAt(At at) const { return cached(*this, valuesInKeys ? key : value, at); }
bool Case::maskAt(At at) const { return mask(collapse(at, broadcast)) != 0; }

/// It suits the size of the row's first elements, and has so few digits that products are exact.
float Case::scaleAt(const Field &rows, At at) const {
  if (scales == Scales::None)
    return 1;
  at = scales == Scales::PerHead ? At{0, at.h, 0, 0} : storedAt(*this, {at.b, at.h, at.i, 0});
  const double first = rows(at);
  if (!std::isfinite(first))
    return float(first);
  const double size = std::max(std::abs(first), std::abs(rows({at.b, at.h, at.i, 1})));
  const double sign = negatesScales && at.i % 23 == 0 ? -1 : 1;
  return roundTo(FLASHRT_BF16, sign * size / (*cacheType == FLASHRT_I8 ? 50 : 150) + 0x1p-100);
}

float Case::biasAt(At at) const {
  return roundTo(biasLikeQuery ? dtype : FLASHRT_F32, bias(collapse(at, broadcast)));
}

} // namespace conformance
