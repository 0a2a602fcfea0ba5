// The CPU kernel: one loop over blocks of keys with an online softmax. Highway includes this file
// once for each instruction set.
#include "cpu/Kernel.h"

#include <bitset>
#include <memory>
#include <new>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/Kernel.cpp"
#include <hwy/foreach_target.h>

#include "cpu/Epilogue-inl.h"
#include "cpu/ShortTile-inl.h"
#include "cpu/TallTile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {
namespace {

Range firstBlock(Range keys) { return {keys.begin, std::min(keys.begin + blockKeys, keys.end)}; }

/// The main loop. Each strip of rows visits only the keys from the first that it sees to the last.
template <typename Tile>
HWY_NOINLINE void attend(Tile &tile, const SequenceOperands &operands, Rows rows, Range keys,
                         Hiding hiding) {
  const Problem &problem = operands.problem;
  Sight<Tile::stripRows> sight;
  tile.begin(operands, rows);
  while (!keys.empty()) {
    const Range block = firstBlock(keys);
    keys.begin = block.end;
    BlockMask mask(operands, block, !hiding.excludes());
    bool loaded = false;
    for (int first = 0, count = 0; first < int(rows.size()); first += count) {
      count = tile.stripSize(first);
      mask.look(rows.subspan(first, count), sight);
      if (sight.keys.empty())
        continue;
      if (!std::exchange(loaded, true))
        tile.loadBlock(mask.keys(), firstBlock(keys));
      tile.score(first, sight.keys);
      if (problem.cap != 0)
        tile.cap(problem.cap);
      if (hasTerms(problem))
        tile.addTerms();
      if (sight.partlyHidden != 0)
        tile.hide(sight, hiding);
      tile.accumulate();
    }
  }
}

/// A thread's working memory, which outlives the call.
struct Scratch {
  TallTile tall;
  ShortTile few;
  Row rows[maxTileRows];
};

class Worker {
public:
  Worker(Job &job, Scratch &scratch) : job(job), problem(job.problem), scratch(scratch) {}

  void runAll() {
    const size_t count = job.plan.items.size();
    for (size_t index = job.nextItem++; index < count;) {
      // An item taken early can be prefetched, but near the end it could keep others waiting.
      const bool early = index + 3 * job.plan.workers < count;
      const size_t next = early ? job.nextItem++ : count;
      run(index, next < count ? &job.plan.items[next] : nullptr);
      index = early ? next : job.nextItem++;
    }
  }

private:
  void run(size_t index, const WorkItem *next) {
    const WorkItem &item = job.plan.items[index];
    const SequenceOperands operands{problem, item.sequence};
    const Rows rows = operands.listRows(item, scratch.rows);
    isTall = item.rows.size() > fewRows;
    if (isTall)
      lookAhead(operands, item, next);
    starved.reset();
    auto conclude = [&](int row, RowStats stats, const float *sum) {
      if (problem.empty_rows >= FLASHRT_EMPTY_ROWS_FILL && stats.peak <= FLASHRT_STARVED_SCORE)
        starved.set(row);
      else
        epilogue.write(operands, rows[row], stats, sum);
    };
    if (item.parts == 1)
      compute(operands, rows, item.keys, {}, conclude);
    else
      computePart(index, operands, rows, conclude);
    if (starved.any())
      feedStarvedRows(operands, rows);
  }

  void lookAhead(const SequenceOperands &operands, const WorkItem &item, const WorkItem *next) {
    PrefetchQueue &queue = scratch.tall.lookahead.nextItem;
    queue.clear();
    queue.addRows(operands, problem.output, operands.outputFormat, item);
    if (!next)
      return;
    const SequenceOperands nextOperands{problem, next->sequence};
    queue.addRows(nextOperands, problem.query, nextOperands.queryFormat, *next);
    queue.addKeys(nextOperands, next->kvHeads.begin, firstBlock(next->keys));
  }

  /// Calls `emit(row, stats, sum)` with each row's result over `keys`.
  template <typename Emit>
  void compute(const SequenceOperands &operands, Rows rows, Range keys, Hiding hiding,
               const Emit &emit) {
    auto use = [&](auto &tile) {
      attend(tile, operands, rows, keys, hiding);
      tile.finish(emit);
    };
    isTall ? use(scratch.tall) : use(scratch.few);
  }

  /// Sets the part's results aside. Whoever finishes a tile's last part merges and emits them all.
  template <typename Emit>
  void computePart(size_t index, const SequenceOperands &operands, Rows rows, const Emit &emit) {
    const WorkItem &item = job.plan.items[index];
    const int width = operands.valueFormat.paddedWidth();
    compute(operands, rows, item.keys, {}, [&](int row, RowStats stats, const float *sum) {
      Partial &partial = job.partials[item.firstPartial + row];
      partial.stats = stats;
      std::copy_n(sum, width, partial.sum);
    });
    const size_t first = index - item.part;
    if (++job.finishedParts[first] < item.parts)
      return;
    const Partial *parts = job.partials + job.plan.items[first].firstPartial;
    for (size_t row = 0; row < rows.size(); ++row) {
      Partial merged;
      mergeParts(parts + row, item.parts, int64_t(rows.size()), width, merged);
      emit(int(row), merged.stats, merged.sum);
    }
  }

  /// Runs the starved rows again over all keys, giving the hidden ones their finite scores.
  void feedStarvedRows(const SequenceOperands &operands, Rows rows) {
    size_t first = 0, end = rows.size();
    while (!starved[first])
      ++first;
    while (!starved[end - 1])
      --end;
    const Hiding hiding{problem.hidden_score, problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY};
    compute(operands, rows.subspan(first, end - first), {0, operands.sequence.keys.count}, hiding,
            [&](int row, RowStats stats, const float *sum) {
              if (starved[first + row])
                epilogue.write(operands, rows[first + row], stats, sum);
            });
  }

  Job &job;
  const Problem &problem;
  Scratch &scratch;
  Epilogue epilogue;
  bool isTall = false;
  std::bitset<maxTileRows> starved;
};

void work(Job &job) noexcept {
  thread_local std::unique_ptr<Scratch> scratch;
  if (!scratch)
    scratch.reset(new (std::nothrow) Scratch());
  if (!scratch)
    return;
  [[maybe_unused]] const FlushToZero flushing;
  Worker(job, *scratch).runAll();
}

} // namespace

constexpr const char *name = HWY_TARGET <= HWY_AVX3   ? "avx512"
                             : HWY_TARGET == HWY_AVX2 ? "avx2"
                             : HWY_TARGET == HWY_NEON ? "neon"
                                                      : "portable";
constexpr InstructionSet instructionSet{name, TallTile::stripRows, work};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
std::vector<flashrt::cpu::InstructionSet> flashrt::cpu::runnableInstructionSets() {
  const std::pair<int64_t, const InstructionSet *> optional[] = {
      {HWY_AVX3, HWY_CHOOSE_AVX3(instructionSet)}, {HWY_AVX2, HWY_CHOOSE_AVX2(instructionSet)}};
  std::vector<InstructionSet> sets;
  for (const auto &[target, set] : optional)
    if (set && (hwy::SupportedTargets() & target) != 0)
      sets.push_back(*set);
  sets.push_back(HWY_STATIC_DISPATCH(instructionSet));
  return sets;
}
#endif
