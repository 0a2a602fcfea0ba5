#include "common/Operands.h"

#include <utility>

namespace flashrt {

namespace {

using operand::Axis;

/// Tokens that are packed have no axis of sequences, and those that are paged have one of pages.
[[gnu::always_inline]] inline int64_t outerSize(const Problem &problem, const operand::Axes &axes) {
  if (axes.contains(Axis::QueryTokens) && problem.packedQueries())
    return 1;
  if (axes.contains(Axis::KeyTokens) && problem.paged())
    return problem.page_count;
  return axes.contains(Axis::KeyTokens) && problem.packedKeys() ? 1 : problem.batch;
}

[[gnu::always_inline]] inline int64_t sizeOf(const Problem &problem, const operand::Axes &axes,
                                             size_t index) {
  switch (axes[index]) {
  case Axis::Batch:
    return outerSize(problem, axes);
  case Axis::QueryHeads:
    return problem.query_heads;
  case Axis::KeyHeads:
    return problem.kv_heads;
  case Axis::QueryTokens:
    return problem.packedQueries() ? problem.query_tokens : problem.query_length;
  case Axis::KeyTokens:
    if (problem.paged())
      return problem.page_size;
    return problem.packedKeys() ? problem.key_tokens : problem.key_length;
  case Axis::Queries:
    return problem.query_length;
  case Axis::Keys:
    return problem.key_length;
  case Axis::KeyWidth:
    return problem.key_width;
  case Axis::ValueWidth:
    return problem.value_width;
  case Axis::Starts:
    return problem.batch + 1;
  case Axis::Pages:
    return problem.paged() ? ceilDiv(problem.key_length, problem.page_size) : 0;
  case Axis::SeedWords:
    return 2;
  }
  std::abort();
}

/// Inlined, this is a few moves: each row is a constant.
[[gnu::always_inline]] inline Operand describe(const Problem &problem, const operand::Row &row,
                                               flashrt_view Problem::*view) {
  const bool required =
      row.role == operand::Role::Seed ? problem.dropout > 0 : row.isRequired(problem.backward);
  Operand result{
      &row,    row.field, view, row.types.dtypes, {1, 1, 1, 1}, row.isWritten(problem.backward),
      required};
  // A gradient with a stride of zero holds one sum for the whole axis. One with a single axis, as
  // that of the sinks, is never summed.
  const bool holdsSums = result.written && row.axes.size() > 1 && row.mayBroadcast();
  for (size_t axis = 0; axis < row.axes.size(); ++axis)
    if (!holdsSums || (problem.*view).strides[axis] != 0)
      result.sizes[axis] = sizeOf(problem, row.axes, axis);
  return result;
}

} // namespace

Operands operandsOf(const Problem &problem) {
  return [&]<size_t... Index>(std::index_sequence<Index...>) {
    return Operands{describe(problem, operand::rows[Index], operandViews[Index])...};
  }(std::make_index_sequence<operand::rows.size()>());
}

bool Problem::valuesInKeys() const {
  const operand::Axes &axes = operand::find("key")->axes;
  const auto coincide = [&](const flashrt_view &a, const flashrt_view &b, size_t rank) {
    for (size_t axis = 0; axis < rank && a.data; ++axis)
      if (a.strides[axis] != b.strides[axis] && sizeOf(*this, axes, axis) > 1)
        return false;
    return a.data == b.data;
  };
  return key.data && value_width <= key_width && coincide(key, value, 4) &&
         coincide(key_scale, value_scale, 3);
}

Range byteSpan(const flashrt_view &view, const std::array<int64_t, 4> &sizes) {
  if (!view.data || std::ranges::count(sizes, 0) > 0)
    return {};
  Range elements{0, 1};
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t reach = (sizes[axis] - 1) * view.strides[axis];
    (reach < 0 ? elements.begin : elements.end) += reach;
  }
  return {elements.begin * elementSize(view.dtype), elements.end * elementSize(view.dtype)};
}

} // namespace flashrt
