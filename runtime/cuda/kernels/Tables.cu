// The check of tables that lie on the card. It follows a call's other kernels, which stay in bounds
// whatever the tables hold, and replaces what they made of a bad sequence by NaN. If a function has
// gone wrong, every sequence is bad.
#include "Faults.cuh"
#include "Formats.cuh"
#include "Tokens.cuh"

#include <math_constants.h>

namespace flashrt::cuda {

/// The tokens between two starts, whichever is first. If starts decrease, just these tokens have
/// several owners, and no other token is lost to its own.
FLASHRT_DEVICE Range between(int64_t one, int64_t other) {
  return one < other ? Range{one, other} : Range{other, one};
}

/// The part of one axis of a result that sequence b has a share in. It may overhang the axis.
FLASHRT_DEVICE Range shareOf(const Problem &problem, int64_t b, Result::Axis axis) {
  const Range all{0, axis.size};
  switch (axis.kind) {
  case Result::Shared:
    return all;
  case Result::Sequences:
    return {b, b + 1};
  case Result::PackedQueries:
    if (const flashrt_atom *atoms = problem.atoms)
      return between(atoms[b].first_query, int64_t{atoms[b].first_query} + atoms[b].query_count);
    return between(loadIndex(problem.query_starts, b), loadIndex(problem.query_starts, b + 1));
  case Result::PackedKeys:
    return between(loadIndex(problem.key_starts, b), loadIndex(problem.key_starts, b + 1));
  }
  return all;
}

/// The whole block calls this. Each warp takes a row at a time.
FLASHRT_DEVICE void fillWithNan(const flashrt_view &view, const Range (&box)[4]) {
  withFormat(view.dtype, [&](auto format) {
    for (int64_t i0 = box[0].begin; i0 < box[0].end; ++i0)
      for (int64_t i1 = box[1].begin; i1 < box[1].end; ++i1)
        for (int64_t i2 = box[2].begin + threadIdx.x / 32; i2 < box[2].end; i2 += kTableWarps)
#pragma unroll 1
          for (int64_t i3 = box[3].begin + laneIndex(); i3 < box[3].end; i3 += 32)
            storeReal(format, view.data, offsetOf(view, i0, i1, i2, i3), CUDART_NAN_F);
  });
}

/// Block x checks sequence x.
extern "C" __global__ void __launch_bounds__(32 * kTableWarps)
    check_tables(const __grid_constant__ TableArguments args) {
  const Problem &problem = args.problem;
  const int64_t b = blockIdx.x;
  TableFault fault = lengthFault(problem, b);
  if (!fault && problem.functionFault && *problem.functionFault != 0)
    fault.rule = TableFault::Rule::Function;
  const int64_t pages = fault ? 0 : usedPages(problem, b);
#pragma unroll 1
  for (int64_t index = threadIdx.x; index < pages && !fault; index += blockDim.x)
    fault = pageFault(problem, b, index);
  if (!__syncthreads_or(bool(fault)))
    return;
  if (fault)
    record(fault);

  // Sequences that share a row share its terms too, so then no gradient can be trusted.
  const bool spreads = problem.backward && problem.query_starts.data &&
                       loadIndex(problem.query_starts, b + 1) < loadIndex(problem.query_starts, b);
#pragma unroll 1
  for (int index = 0; index < args.resultCount; ++index) {
    const Result &result = args.results[index];
    Range box[4];
#pragma unroll
    for (int axis = 0; axis < 4; ++axis) {
      const Range all{0, result.axes[axis].size};
      box[axis] = spreads ? all : intersect(all, shareOf(problem, b, result.axes[axis]));
    }
    fillWithNan(result.view, box);
  }
}

} // namespace flashrt::cuda
