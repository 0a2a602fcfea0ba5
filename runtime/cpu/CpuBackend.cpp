#include "common/Backend.h"
#include "cpu/Kernel.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <omp.h>

namespace flashrt::cpu {
namespace {

static_assert(findKernel(Target::Cpu, {FLASHRT_F32, maxWidth, maxWidth})->maxKeyWidth == maxWidth);

/// A tile's queries and sums should stay in the L2 cache beside a block of keys and values, and
/// its rows should be enough to pay for widening that block. Measured on Zen 5, with 1 MiB of L2.
TileLimits tileLimits(const Problem &problem, const InstructionSet &set) {
  constexpr int64_t floats = 72 << 10, goodRows = 192;
  const int64_t rows = floats / (problem.key_width + problem.value_width);
  TileLimits limits{clampIndex(rows, goodRows, maxTileRows), goodRows, set.stripRows, blockKeys};

  // Where heads alternate in memory, as in pages, the hardware's prefetcher runs on from one into
  // the next. Decoding, which waits for memory, should then use what it fetched.
  if (std::abs(problem.key.strides[1]) < blockKeys * problem.key_width) {
    limits.fewRows = fewRows;
    limits.maxBundleRows = maxBundleRows;
  }
  return limits;
}

class CpuBackend final : public Backend {
public:
  CpuBackend() {
    const char *wanted = std::getenv("FLASHRT_CPU_ISA");
    std::string names;
    for (const InstructionSet &runnable : runnableInstructionSets()) {
      if (!wanted || !*wanted || std::string_view(wanted) == runnable.name) {
        set = runnable;
        return;
      }
      names.append(names.empty() ? "" : ", ").append(runnable.name);
    }
    usable = failure(FLASHRT_NO_DEVICE, "FLASHRT_CPU_ISA is '", wanted,
                     "' but this machine runs only ", names);
  }

private:
  Status available() const override { return usable; }

  Status choose(const Problem &problem, const Kernel *&kernel) const override {
    FLASHRT_TRY(usable);
    return chooseKernel(Target::Cpu, problem, kernel);
  }

  Status backward(const Problem &problem, const Kernel &kernel) const override {
    return referenceBackend().backward(problem, kernel);
  }

  Status forward(const Problem &problem, const Kernel &kernel) const override {
    if (problem.dropout > 0 || problem.probabilities.data)
      return referenceBackend().forward(problem, kernel);
    const int threads = problem.threads > 0 ? problem.threads : omp_get_max_threads();
    const Plan plan = makePlan(problem, tileLimits(problem, set), threads);
    const bool split = plan.partialRows > 0;
    const auto partials =
        split ? std::make_unique_for_overwrite<Partial[]>(plan.partialRows) : nullptr;
    std::vector<std::atomic<int32_t>> finishedParts(split ? plan.items.size() : 0);

    Job job{problem, plan, partials.get(), finishedParts.data()};
    if (plan.workers == 1) {
      set.work(job);
    } else {
#pragma omp parallel num_threads(int(plan.workers))
      set.work(job);
    }
    if (job.nextItem < plan.items.size())
      throw std::bad_alloc();
    return {};
  }

  InstructionSet set{};
  Status usable;
};

} // namespace
} // namespace flashrt::cpu

const flashrt::Backend &flashrt::cpuBackend() {
  static const cpu::CpuBackend backend;
  return backend;
}
