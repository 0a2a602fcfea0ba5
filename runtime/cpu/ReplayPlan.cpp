#include "cpu/ReplayPlan.h"

#include <algorithm>
#include <numeric>

namespace flashrt::cpu {
namespace {

/// The last rows come first. Under a causal mask they cost most, and in a window each item then
/// starts at keys that the one before it does not touch.
void appendGroup(const Problem &problem, int64_t b, int64_t g, bool opensChain, int64_t maxRows,
                 int64_t rowStep, ReplayPlan &plan) {
  const Sequence sequence = sequenceOf(problem, b);
  const int64_t rows = sequence.queries.count * problem.groupSize();
  const size_t group = plan.groups++;
  if (rows == 0) {
    plan.items.push_back({{b, {g, g + 1}}, group, opensChain, true, true});
    return;
  }
  const int64_t length = pieceLength(rows, ceilDiv(rows, maxRows / rowStep * rowStep), rowStep);
  for (int64_t row = (rows - 1) / length * length; row >= 0; row -= length) {
    WorkItem item = makeTile(problem, b, sequence, {row, std::min(row + length, rows)});
    item.kvHeads = {g, g + 1};
    const bool first = item.rows.end == rows;
    plan.items.push_back({item, group, first && opensChain, first, row == 0});
  }
}

std::vector<int64_t> dearestFirst(const Problem &problem) {
  std::vector<int64_t> order(problem.batch);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t b) {
    const Sequence sequence = sequenceOf(problem, b);
    return std::pair(-double(sequence.queries.count) * double(sequence.keys.count), b);
  });
  return order;
}

/// A chain goes to one thread if enough work follows it to keep the others busy meanwhile.
void makeTasks(const Problem &problem, int64_t workers, ReplayPlan &plan) {
  std::vector<double> costFrom(plan.items.size() + 1);
  for (size_t index = plan.items.size(); index > 0; --index)
    costFrom[index - 1] = costFrom[index] + costOf(plan.items[index - 1]);
  plan.workers = usefulWorkers(problem, costFrom[0], workers);

  const int64_t count = std::ssize(plan.items);
  for (Range chain; (chain.begin = chain.end) < count;) {
    for (++chain.end; chain.end < count && !plan.items[chain.end].opensChain;)
      ++chain.end;
    const double cost = costFrom[chain.begin] - costFrom[chain.end];
    const bool staysWhole = cost * double(plan.workers - 1) <= costFrom[chain.end] ||
                            (problem.functions && problem.functions->orders_gradients != 0);
    const int64_t step = staysWhole ? chain.size() : 1;
    for (int64_t index = chain.begin; index < chain.end; index += step)
      plan.tasks.push_back({index, index + step});
  }
  plan.workers = clampIndex(std::ssize(plan.tasks), 1, plan.workers);
}

} // namespace

ReplayPlan makeReplayPlan(const Problem &problem, int64_t maxRows, int64_t rowStep,
                          int64_t workers) {
  const flashrt_view &bias = problem.grad_bias;
  const bool sumsSequences = bias.data && bias.strides[0] == 0;
  const bool sumsHeads = bias.data && bias.strides[1] == 0;
  const std::vector<int64_t> order = dearestFirst(problem);
  ReplayPlan plan;
  for (int64_t index = 0; index < problem.batch * problem.kv_heads; ++index) {
    const int64_t place = sumsSequences ? index % problem.batch : index / problem.kv_heads;
    const int64_t g = sumsSequences ? index / problem.batch : index % problem.kv_heads;
    const bool opensChain = (!sumsSequences || place == 0) && (!sumsHeads || g == 0);
    appendGroup(problem, order[place], g, opensChain, maxRows, rowStep, plan);
  }
  makeTasks(problem, workers, plan);
  return plan;
}

} // namespace flashrt::cpu
