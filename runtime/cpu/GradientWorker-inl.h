// A thread of the backward pass. An item owns its rows of dQ. To dK, dV and the gradients of bias
// and sinks it adds only after the item before it in its chain, so every sum has one order.
#if defined(FLASHRT_CPU_GRADIENT_WORKER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_GRADIENT_WORKER_INL_H
#undef FLASHRT_CPU_GRADIENT_WORKER_INL_H
#else
#define FLASHRT_CPU_GRADIENT_WORKER_INL_H
#endif

#include "cpu/GradientTile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class GradientWorker {
public:
  GradientWorker(ReplayJob &job, GradientTile &tile, TallTile &forward)
      : job(job), problem(job.problem), tile(tile), forward(forward) {}

  /// Tasks are taken in order, so whatever an item waits for is already running.
  void runAll() {
    for (size_t task = 0; (task = job.nextTask++) < job.plan.tasks.size();)
      for (Range items = job.plan.tasks[task]; !items.empty(); ++items.begin)
        run(items.begin, items.size() > 1);
  }

private:
  /// A KV head's gradients in f32, at the padded widths.
  struct Sums {
    float *keys, *values;
    float *mean; // What the rows that give a mean send to every value.
  };

  void run(int64_t newIndex, bool ownsNext) {
    index = newIndex;
    const ReplayItem &item = job.plan.items[index];
    const SequenceOperands operands{problem, item.sequence};
    if (item.opensGroup)
      openGroup(operands);
    if (!item.rows.empty()) {
      lookAhead(operands, ownsNext);
      compute(operands);
    }
    awaitTurn(farAway);
    publish(farAway);
    if (item.closesGroup)
      closeGroup(operands);
  }

  void compute(const SequenceOperands &operands) {
    const ReplayItem &item = job.plan.items[index];
    Range keys =
        tile.begin(operands, operands.listRows(item, rows), item.keys, forward, job.keyNorms);
    for (; !keys.empty(); keys.begin += blockKeys) {
      const int64_t end = firstBlock(keys).end;
      if (problem.grad_bias.data)
        awaitTurn(problem.grad_bias.strides[3] == 0 ? farAway : end);
      if (!tile.runBlock(keys)) {
        tile.skipFrom(keys);
        continue;
      }
      awaitTurn(end);
      if (const Sums sums = sumsOf(operands); sums.keys)
        tile.addBlockTo(sums.keys, sums.values);
      publish(end);
    }
    tile.writeGradQueries();
    awaitTurn(farAway);
    double *sinkSums =
        job.sinkSums.empty() ? nullptr : &job.sinkSums[operands.b * problem.query_heads];
    if (const Sums sums = sumsOf(operands); sums.keys)
      tile.addRowsTo(sums.mean, sinkSums);
  }

  /// Waits until the earlier items of the chain are done with the keys below `key`.
  void awaitTurn(int64_t key) const {
    if (job.plan.items[index].opensChain)
      return;
    const std::atomic<int64_t> &before = job.progress[index - 1];
    for (int64_t reached = 0; (reached = before.load()) < key;)
      before.wait(reached);
  }

  void publish(int64_t key) const {
    job.progress[index] = key;
    job.progress[index].notify_one();
  }

  void lookAhead(const SequenceOperands &operands, bool ownsNext) {
    PrefetchQueue &queue = tile.lookahead.nextItem;
    queue.clear();
    queue.addRows(operands, problem.grad_query, {problem.grad_query, problem.key_width},
                  job.plan.items[index]);
    if (!ownsNext)
      return;
    const WorkItem &next = job.plan.items[index + 1];
    const SequenceOperands nextOperands{problem, next.sequence};
    queue.addRows(nextOperands, problem.query, nextOperands.queryFormat, next);
    for (const flashrt_view *view : {&problem.output, &problem.grad_output})
      queue.addRows(nextOperands, *view, {*view, problem.value_width}, next);
  }

  auto &storage() const { return job.groupSums[job.plan.items[index].group]; }

  /// Null if there was no memory for them.
  Sums sumsOf(const SequenceOperands &operands) const {
    float *keys = storage().get();
    if (!keys)
      return {};
    const int64_t count = operands.sequence.keys.count;
    float *values = keys + count * operands.keyFormat.paddedWidth();
    return {keys, values, values + count * operands.valueFormat.paddedWidth()};
  }

  void openGroup(const SequenceOperands &operands) {
    const int64_t width = operands.keyFormat.paddedWidth() + operands.valueFormat.paddedWidth();
    const int64_t size = (operands.sequence.keys.count + 1) * width;
    storage() = allocateFloats(size);
    if (storage())
      std::fill_n(storage().get(), size, 0.0F);
    else
      job.lackedMemory = true;
  }

  void closeGroup(const SequenceOperands &operands) {
    const Sums sums = sumsOf(operands);
    const Tokens keys = operands.sequence.keys;
    const int64_t g = job.plan.items[index].kvHeads.begin;
    auto write = [&](const flashrt_view &view, int64_t width, const float *sum) {
      const RowFormat format{view, width};
      for (int64_t key = 0; key < keys.count; ++key)
        writeRow(format, sum + key * format.paddedWidth(), 1,
                 addressOf(view, keys.batch, g, keys.first + key));
    };
    if (!sums.keys)
      return;
    const int width = operands.valueFormat.paddedWidth();
    for (int64_t key = 0; key < keys.count && problem.empty_rows == FLASHRT_EMPTY_ROWS_MEAN; ++key)
      addRow(sums.mean, 1, width, sums.values + key * width);
    write(problem.grad_key, problem.key_width, sums.keys);
    write(problem.grad_value, problem.value_width, sums.values);
    storage().reset();
  }

  ReplayJob &job;
  const Problem &problem;
  GradientTile &tile;
  TallTile &forward;
  int64_t index = 0; // Of the current item.
  Row rows[maxGradientRows];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_GRADIENT_WORKER_INL_H
