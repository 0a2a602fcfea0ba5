// The CPU kernel's workers, for the forward pass and the backward. Highway includes this file once
// for each instruction set.
#include "cpu/Kernel.h"

#include "cpu/Processor.h"

#include <memory>
#include <new>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/Kernel.cpp"
#include <hwy/foreach_target.h>

#include "cpu/Epilogue-inl.h"
#include "cpu/GradientWorker-inl.h"
#include "cpu/PairedTile-inl.h"
#include "cpu/ProbabilityTile-inl.h"
#include "cpu/ShortTile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {
namespace {

/// A thread's working memory, which outlives the call.
struct Scratch {
  PairedTile tall; // It serves as a TallTile too.
  ShortTile few;
  Row rows[maxTileRows];
  Row unclearRows[maxTileRows];
};

/// The keys from the first that `key_valid` allows to the last.
Range withoutOuterPadding(const SequenceOperands &operands, Range keys) {
  if (!operands.problem.key_valid.data)
    return keys;
  Range valid;
  while (!keys.empty() && (valid = BlockMask(operands, firstBlock(keys)).keys()).empty())
    keys.begin += blockKeys;
  if (keys.empty())
    return {};
  keys.begin = valid.begin;
  while (
      (valid = BlockMask(operands, {std::max(keys.begin, keys.end - blockKeys), keys.end}).keys())
          .empty())
    keys.end -= blockKeys;
  return {keys.begin, valid.end};
}

class Worker {
public:
  Worker(Job &job, Scratch &scratch) : job(job), problem(job.problem), scratch(scratch) {
    scratch.few.hasDotProducts = job.hasDotProducts;
  }

  void runAll() {
    const size_t count = job.plan.items.size();
    for (size_t index = job.nextItem++; index < count;) {
      // A tall tile prefetches an item that is taken early. Near the end, or if it is a long part
      // of a split tile, that item could keep others waiting.
      const WorkItem &item = job.plan.items[index];
      const bool early = item.parts == 1 && !takesShortTile(item.rows.size()) &&
                         index + 3 * job.plan.workers < count;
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
    const Range keys = withoutOuterPadding(operands, item.keys);
    Rows unclear;
    withTile(item.rows.size(), [&]<typename Tile>(Tile &tile) {
      if constexpr (std::is_base_of_v<TallTile, Tile>)
        lookAhead(operands, item, keys, next);
      unclear = firstPass(tile, index, operands, rows, keys);
    });
    if (!unclear.empty())
      withTile(std::min(item.rows.size(), std::ssize(unclear)),
               [&](auto &tile) { secondPass(tile, operands, unclear); });
  }

  bool takesShortTile(int64_t rows) const { return rows <= fewRows && problem.dropout == 0; }

  /// Calls `body` with the tile that suits so many rows of one KV head.
  template <typename Body>
  void withTile(int64_t rows, const Body &body) {
    if (takesShortTile(rows))
      return body(scratch.few);
    if constexpr (hasPairedTile) {
      if (job.hasDotProducts && PairedTile::takes(problem))
        return body(scratch.tall);
    }
    body(static_cast<TallTile &>(scratch.tall));
  }

  /// Queues what the end of this item and the start of the next will touch.
  void lookAhead(const SequenceOperands &operands, const WorkItem &item, Range keys,
                 const WorkItem *next) {
    Lookahead &lookahead = scratch.tall.lookahead;
    PrefetchQueue &queue = lookahead.nextItem;
    queue.clear();
    queue.addRows(operands, problem.output, operands.outputFormat, item);
    if (problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY &&
        item.rows.begin == 0) // For their norms.
      queue.addKeys(operands, problem.key, operands.keyFormat, item.kvHeads.begin,
                    {keys.end, item.keys.end});
    if (next) {
      const SequenceOperands nextOperands{problem, next->sequence};
      queue.addRows(nextOperands, problem.query, nextOperands.queryFormat, *next);
      queue.addKeys(nextOperands, next->kvHeads.begin,
                    firstBlock(withoutOuterPadding(nextOperands, next->keys)));
    }
    const int64_t columns = keys.size() + ceilDiv(keys.size(), blockKeys) * problem.value_width;
    lookahead.spreadItemOver(ceilDiv(item.rows.size(), TallTile::stripRows) * columns /
                             tileColumns);
  }

  /// Writes the rows that are clear, and returns the others.
  template <typename Tile>
  Rows firstPass(Tile &tile, size_t index, const SequenceOperands &operands, Rows rows,
                 Range keys) {
    const WorkItem &item = job.plan.items[index];
    Clearance clearance(operands, job.keyNorms);
    size_t unclear = 0;
    auto conclude = [&](int row, RowStats stats, const float *sum) {
      if (!clearance.needsSecondPass(rows[row], stats, tile.queryNorm(row)))
        epilogue.write(operands, rows[row], stats, sum);
      else if (stats.mass != 0 || !epilogue.writeIfUniform(operands, rows[row]))
        scratch.unclearRows[unclear++] = rows[row];
    };
    attend(tile, operands, rows, keys, Pass::First);
    if (item.parts == 1)
      tile.finish(conclude);
    else
      finishPart(tile, index, operands, rows, conclude);
    return {scratch.unclearRows, unclear};
  }

  template <typename Tile>
  void secondPass(Tile &tile, const SequenceOperands &operands, Rows rows) {
    attend(tile, operands, rows, operands.allKeys(), Pass::Second);
    tile.finish([&](int row, RowStats stats, const float *sum) {
      epilogue.write(operands, rows[row], stats, sum);
    });
  }

  /// Sets the part's results aside. Whoever finishes a tile's last part merges and emits them all.
  template <typename Tile, typename Emit>
  void finishPart(Tile &tile, size_t index, const SequenceOperands &operands, Rows rows,
                  const Emit &emit) {
    const WorkItem &item = job.plan.items[index];
    const int width = operands.valueFormat.paddedWidth();
    tile.finish([&](int row, RowStats stats, const float *sum) {
      job.partials.statsOf(item.firstPartial + row) = stats;
      std::copy_n(sum, width, job.partials.sumOf(item.firstPartial + row));
    });
    const size_t first = index - item.part;
    if (++job.finishedParts[first] < item.parts)
      return;
    const int64_t firstPartial = job.plan.items[first].firstPartial, count = std::ssize(rows);
    for (int row = 0; row < count; ++row) {
      HWY_ALIGN float sum[maxWidth];
      emit(row, mergeParts(job.partials, firstPartial + row, item.parts, count, width, sum), sum);
    }
  }

  Job &job;
  const Problem &problem;
  Scratch &scratch;
  Epilogue epilogue;
};

/// A thread's own T, made at its first use; null if there is no memory for it. It has room for
/// the widest heads, and is not cleared, so narrower ones never touch most of its pages.
template <typename T>
T *threadsOwn() {
  thread_local std::unique_ptr<T> own;
  if (!own)
    own.reset(new (std::nothrow) T);
  return own.get();
}

void work(Job &job) noexcept {
  [[maybe_unused]] const FlushToZero flushing;
  if (auto *scratch = threadsOwn<Scratch>())
    Worker(job, *scratch).runAll();
}

void workOnGradients(ReplayJob &job) noexcept {
  [[maybe_unused]] const FlushToZero flushing;
  auto *scratch = threadsOwn<Scratch>();
  if (auto *tile = threadsOwn<GradientTile>(); tile && scratch)
    GradientWorker(job, *tile, scratch->tall).runAll();
}

void workOnProbabilities(ReplayJob &job) noexcept {
  auto *scratch = threadsOwn<Scratch>();
  auto *tile = threadsOwn<ProbabilityTile>();
  if (!scratch || !tile)
    return;
  for (size_t task = 0; (task = job.nextTask++) < job.plan.tasks.size();) {
    for (Range items = job.plan.tasks[task]; !items.empty(); ++items.begin) {
      const WorkItem &item = job.plan.items[items.begin];
      const SequenceOperands operands{job.problem, item.sequence};
      if (!item.rows.empty())
        tile->write(operands, operands.listRows(item, scratch->rows), item.keys, scratch->tall,
                    job.keyNorms);
    }
  }
}

} // namespace

constexpr const char *name = HWY_TARGET <= HWY_AVX3   ? "avx512"
                             : HWY_TARGET == HWY_AVX2 ? "avx2"
                             : HWY_TARGET == HWY_NEON ? "neon"
                                                      : "portable";
constexpr InstructionSet instructionSet{name, TallTile::stripRows, work, workOnGradients,
                                        workOnProbabilities};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
std::vector<flashrt::cpu::InstructionSet> flashrt::cpu::runnableInstructionSets() {
  std::vector<InstructionSet> sets;
#if HWY_ARCH_X86
  if (const InstructionSet *set = HWY_CHOOSE_AVX3(instructionSet); set && hasAvx512()) {
    sets.push_back(*set);
    InstructionSet paired = *set;
    paired.name = "avx512bf16";
    paired.hasDotProducts = true;
    // These products have been timed only on AMD's cores, where they have twice the rate of f32.
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni"))
      sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(), paired);
  }
  if (const InstructionSet *set = HWY_CHOOSE_AVX2(instructionSet); set && hasAvx2())
    sets.push_back(*set);
#endif
  sets.push_back(HWY_STATIC_DISPATCH(instructionSet));
  return sets;
}
#endif
