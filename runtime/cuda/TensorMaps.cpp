#include "cuda/TensorMaps.h"

#include "cuda/Driver.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace flashrt::cuda {
namespace {

struct Axis {
  int64_t size;
  int64_t stride; ///< In elements.
};

/// A tensor's axes after its width: rows, heads, and an outer one.
using Axes = std::array<Axis, 3>;

Axes queryAxes(const Problem &problem) {
  const int64_t *strides = problem.query.strides;
  const bool packed = problem.packedQueries();
  return {{{packed ? problem.query_tokens : problem.query_length, strides[2]},
           {problem.query_heads, strides[1]},
           {packed ? 1 : problem.batch, strides[0]}}};
}

/// The outer axis counts sequences or pages, and packed keys have none.
Axes keyAxes(const Problem &problem, const flashrt_view &view) {
  const int64_t *strides = view.strides;
  const Axis heads{problem.kv_heads, strides[1]};
  if (problem.paged())
    return {{{problem.page_size, strides[2]}, heads, {problem.page_count, strides[0]}}};
  if (problem.packedKeys())
    return {{{problem.key_tokens, strides[2]}, heads, {1, 0}}};
  return {{{problem.key_length, strides[2]}, heads, {problem.batch, strides[0]}}};
}

bool fits(const Axes &axes) {
  return std::ranges::all_of(axes, [](Axis axis) {
    return axis.size == 1 || (axis.size > 1 && axis.stride > 0 && axis.stride < int64_t{1} << 39);
  });
}

/// A box is one panel of a SharedTile.
Status encode(TensorMap &map, const flashrt_view &view, int64_t width, const Axes &axes, int rows) {
  static_assert(sizeof(TensorMap) == sizeof(CUtensorMap) &&
                alignof(TensorMap) >= alignof(CUtensorMap));
  cuuint64_t sizes[4] = {cuuint64_t(width)};
  cuuint64_t strides[3];
  for (int axis = 0; axis < 3; ++axis) {
    sizes[axis + 1] = axes[axis].size;
    strides[axis] = 2 * (axes[axis].size == 1 ? width : axes[axis].stride);
  }
  const cuuint32_t box[4] = {64, cuuint32_t(rows), 1, 1};
  const cuuint32_t steps[4] = {1, 1, 1, 1};
  FLASHRT_TRY_DRIVER(cuTensorMapEncodeTiled, reinterpret_cast<CUtensorMap *>(&map),
                     view.dtype == FLASHRT_F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                               : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                     4, view.data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                     CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return {};
}

} // namespace

bool fitsTensorMaps(const Problem &problem) {
  // A copy must begin where the swizzle does, every eight rows.
  return (!problem.paged() || problem.page_size % 8 == 0) && fits(queryAxes(problem)) &&
         fits(keyAxes(problem, problem.key)) && fits(keyAxes(problem, problem.value));
}

Status encodeTensorMaps(HopperArguments &args, const Tiling &tiling) {
  const Problem &problem = args.problem;
  args.keysPerCopy = problem.paged() ? int(std::gcd(problem.page_size, tiling.keys)) : tiling.keys;
  FLASHRT_TRY(
      encode(args.queryMap, problem.query, problem.key_width, queryAxes(problem), tiling.rows));
  FLASHRT_TRY(encode(args.keyMap, problem.key, problem.key_width, keyAxes(problem, problem.key),
                     args.keysPerCopy));
  return encode(args.valueMap, problem.value, problem.value_width, keyAxes(problem, problem.value),
                args.keysPerCopy);
}

} // namespace flashrt::cuda
