#include "common/Atoms.h"

#include "common/Plan.h"
#include "common/Validation.h"

namespace flashrt {
namespace {

Status checkPlannable(const Problem &problem) {
  const flashrt_view &table = problem.page_table;
  if (!problem.query_starts.data || !table.data)
    return invalid("planning atoms needs query_starts and page_table");
  if (table.dtype != FLASHRT_I32 || table.strides[1] != 1)
    return invalid("atoms need page ids of i32 at stride 1, but page_table has ",
                   dtypeName(table.dtype), " at stride ", table.strides[1]);
  if (problem.query_tokens > INT32_MAX || problem.key_length > INT32_MAX)
    return invalid("atoms count in 32 bits, but query_tokens is ", problem.query_tokens,
                   " and key_length is ", problem.key_length);
  return checkLengths(problem);
}

} // namespace

Status planAtoms(Problem problem, int32_t maxQueries, int32_t workers,
                 std::vector<flashrt_atom> &atoms) {
  if (maxQueries < 1 || workers < 1)
    return invalid("max_queries and workers must be positive, but are ", maxQueries, " and ",
                   workers);
  FLASHRT_TRY(checkPlannable(problem));

  // An atom covers every head, so its rows are queries. It has nowhere to put a partial result, so
  // its keys stay whole. Tensor cores take 16 rows at a time.
  problem.query_heads = problem.kv_heads = 1;
  const TileLimits limits{maxQueries, 1, maxQueries % 16 == 0 ? 16 : 1, 0};
  for (const WorkItem &item : makePlan(problem, limits, workers).items) {
    const Sequence sequence = sequenceOf(problem, item.sequence);
    const int64_t position = saturatingAdd(sequence.offset, item.rows.begin);
    if (position != int32_t(position))
      return invalid("sequence ", item.sequence, ": position ", position, " exceeds 32 bits");
    atoms.push_back({static_cast<const int32_t *>(problem.page_table.data) +
                         offsetOf(problem.page_table, item.sequence),
                     int32_t(sequence.queries.first + item.rows.begin), int32_t(item.rows.size()),
                     int32_t(ceilDiv(sequence.keys.count, problem.page_size)),
                     int32_t(sequence.keys.count), int32_t(position), 0});
  }
  return {};
}

} // namespace flashrt
