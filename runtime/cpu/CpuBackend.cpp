#include "common/Backend.h"
#include "common/Operands.h"
#include "cpu/Kernel.h"
#include "cpu/SharedMaps.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <cstdlib>

namespace flashrt::cpu {
namespace {

static_assert(findKernel(Target::Cpu, {FLASHRT_F32, maxWidth, maxWidth})->maxKeyWidth == maxWidth);

TileLimits tileLimits(const Problem &problem, const InstructionSet &set) {
  TileLimits limits{tileRows(problem.key_width, problem.value_width), goodTileRows, set.stripRows,
                    blockKeys};

  // A decoding tile takes several KV heads, which share its work on each block, unless a mask may
  // let one skip a block that another sees. It does so anyway where heads alternate in memory, as
  // in pages, because the hardware's prefetcher runs on from one into the next. Only tall tiles
  // draw dropout, and they take one KV head.
  const bool alternate = std::abs(problem.key.strides[1]) < blockKeys * problem.key_width;
  const bool seeAlike =
      !problem.hasMaskFunction() && (!problem.mask.data || problem.mask.strides[1] == 0);
  if ((alternate || seeAlike) && problem.dropout == 0) {
    limits.fewRows = fewRows;
    limits.maxBundleRows = maxBundleRows;
  }
  return limits;
}

int threadsOf(const Problem &problem) {
  return problem.threads > 0 ? problem.threads : defaultThreadCount();
}

ReplayPlan replayPlan(const Problem &problem, const InstructionSet &set) {
  return makeReplayPlan(problem, gradientRows(problem.key_width, problem.value_width),
                        set.stripRows, threadsOf(problem));
}

void run(void (*work)(ReplayJob &) noexcept, ReplayJob &job) {
  runOnThreads(int(job.plan.workers), [&] { work(job); });
  if (job.nextTask < job.plan.tasks.size() || job.lackedMemory)
    throw std::bad_alloc();
}

/// A problem with the map of its tiles, if one pays.
class MappedProblem : public Problem {
public:
  explicit MappedProblem(const Problem &problem) : Problem(problem) {
    if (TileMap::suits(problem))
      map = findTileMap(problem, threadsOf(problem));
    tiles = map.get();
  }

private:
  std::shared_ptr<const TileMap> map;
};

/// Sets every element of an f32 view to zero.
void clear(const Problem &problem, flashrt_view Problem::*member) {
  const flashrt_view &view = problem.*member;
  const Operands operands = operandsOf(problem);
  const auto [n0, n1, n2, n3] = std::ranges::find(operands, member, &Operand::view)->sizes;
  for (int64_t row = 0; n3 > 0 && row < n0 * n1 * n2; ++row) {
    float *first =
        static_cast<float *>(view.data) + offsetOf(view, row / n2 / n1, row / n2 % n1, row % n2);
    for (int64_t column = 0; column < n3; ++column)
      first[column * view.strides[3]] = 0;
  }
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

  Status forward(const Problem &given, const Kernel &) const override {
    const MappedProblem problem(given);
    const Plan plan = makePlan(problem, tileLimits(problem, set), threadsOf(problem));
    Job job{problem, plan, set.hasDotProducts};
    runOnThreads(int(plan.workers), [&] { set.work(job); });
    if (job.nextItem < plan.items.size())
      throw std::bad_alloc();
    if (problem.probabilities.data) {
      clear(problem, &Problem::probabilities);
      ReplayJob replay{problem, replayPlan(problem, set)};
      run(set.workOnProbabilities, replay);
    }
    return {};
  }

  Status backward(const Problem &given, const Kernel &) const override {
    const MappedProblem problem(given);
    ReplayJob job{problem, replayPlan(problem, set)};
    auto *gradSinks = static_cast<float *>(problem.grad_sinks.data);
    job.sinkSums.resize(gradSinks ? problem.batch * problem.query_heads : 0);
    if (problem.grad_bias.data)
      clear(problem, &Problem::grad_bias);
    run(set.workOnGradients, job);
    for (int64_t h = 0; h < problem.query_heads && gradSinks; ++h) {
      double sum = 0;
      for (int64_t b = 0; b < problem.batch; ++b)
        sum += job.sinkSums[b * problem.query_heads + h];
      gradSinks[offsetOf(problem.grad_sinks, h)] = float(sum);
    }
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
