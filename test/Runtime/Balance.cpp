// The CPU's plan must cover every key once, and share its cost evenly among workers that take items
// in order. The cost is the planner's own, so nothing is timed.
#include "common/Plan.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

using namespace flashrt;

namespace {

/// A causal step over a paged cache.
struct Step {
  const char *name;
  std::vector<int64_t> queries, keys; // Of each sequence.
  int64_t kvHeads, groupSize;
};

bool isBalanced(Step step, int64_t workers) {
  std::vector<int64_t> starts(step.queries.size() + 1);
  std::partial_sum(step.queries.begin(), step.queries.end(), starts.begin() + 1);
  Problem problem{};
  problem.batch = std::ssize(step.queries);
  problem.kv_heads = step.kvHeads;
  problem.query_heads = step.kvHeads * step.groupSize;
  problem.key_width = problem.value_width = 128;
  problem.query_length = std::ranges::max(step.queries);
  problem.key_length = std::ranges::max(step.keys);
  problem.query_starts = {starts.data(), FLASHRT_I64, 0, {1}};
  problem.query_tokens = starts.back();
  problem.key_lengths = problem.page_table = {step.keys.data(), FLASHRT_I64, 0, {1}};
  problem.page_size = problem.key_length;
  problem.causal = 1;
  problem.alignment = FLASHRT_ALIGN_BOTTOM_RIGHT;
  problem.window_left = FLASHRT_UNBOUNDED;
  const Plan plan = makePlan(problem, {576, 192, 32, 128, 12, 96}, workers);

  std::vector<double> loads(workers);
  bool covers = true;
  int64_t rows = 0, nextKey = 0;
  for (const WorkItem &item : plan.items) {
    *std::ranges::min_element(loads) += costOf(item);
    const Range keys =
        makeTile(problem, item.sequence, sequenceOf(problem, item.sequence), item.rows).keys;
    covers &= item.keys.begin == (item.part == 0 ? keys.begin : nextKey);
    nextKey = item.keys.end;
    if (item.part == item.parts - 1 && nextKey == keys.end)
      rows += item.rows.size() * item.kvHeads.size();
  }
  covers &= rows == problem.query_tokens * problem.query_heads;
  const double busiest =
      std::ranges::max(loads) * double(workers) / std::reduce(loads.begin(), loads.end());
  std::printf("%s on %d workers: the busiest has %.2f shares%s\n", step.name, int(workers), busiest,
              covers ? "" : ", and keys are lost or repeated");
  return covers && busiest <= 1.15;
}

} // namespace

int main() {
  const Step steps[] = {{"one sequence", {1}, {4110}, 3, 3},
                        {"uneven sequences", {1, 1, 1, 1}, {9000, 4096, 300, 1}, 8, 4},
                        {"a prompt beside a long sequence", {256, 1}, {256, 8192}, 3, 3},
                        {"the same with more heads", {512, 1}, {512, 32768}, 8, 4}};
  bool passed = true;
  for (const Step &step : steps)
    for (const int64_t workers : {2, 4, 8, 16})
      passed &= isBalanced(step, workers);
  return passed ? 0 : 1;
}
