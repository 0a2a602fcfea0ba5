#include "common/Backend.h"
#include "cuda/Plan.h"
#include "cuda/Staging.h"

namespace flashrt::cuda {
namespace {

constexpr uint64_t unlimited = UINT64_MAX;

Status launch(const Card &card, const Problem &problem) {
  if (reinterpret_cast<uintptr_t>(problem.workspace) % 16 != 0)
    return invalid("workspace is not aligned to 16 bytes");
  Plan plan;
  FLASHRT_TRY(
      plan.prepare(problem, card.properties(), problem.workspace ? problem.workspace_size : 0));
  return plan.run(card);
}

/// The table of capabilities names a family of kernels. Which member runs depends also on sizes,
/// strides and the card, so each method asks again.
class CudaBackend final : public Backend {
  Status available() const override { return Card().open(nullptr); }

  Status choose(const Problem &problem, const Kernel *&kernel) const override {
    Card card;
    FLASHRT_TRY(card.open(problem.stream));
    const Variant *variant = nullptr;
    FLASHRT_TRY(chooseVariant(problem, card.properties(), variant));
    kernel = &variant->family.capabilities;
    return {};
  }

  Status workspaceSize(const Problem &problem, const Kernel &, uint64_t &bytes) const override {
    Card card;
    FLASHRT_TRY(card.open(problem.stream));
    Plan plan;
    FLASHRT_TRY(plan.prepare(problem, card.properties(), unlimited));
    bytes = plan.workspaceSize();
    return {};
  }

  Status forward(const Problem &problem, const Kernel &) const override {
    Card card;
    FLASHRT_TRY(card.open(problem.stream));
    return launch(card, problem);
  }

  Status forwardStaged(const Problem &problem, const Kernel &) const override {
    Card card;
    FLASHRT_TRY(card.open(problem.stream));
    Staging staging(problem);
    FLASHRT_TRY(staging.upload());
    Plan plan;
    FLASHRT_TRY(plan.prepare(staging.onCard(), card.properties(), unlimited));
    FLASHRT_TRY(staging.addWorkspace(plan.workspaceSize()));
    FLASHRT_TRY(launch(card, staging.onCard()));
    return staging.download();
  }

  Status read(void *host, const void *device, size_t bytes, void *stream) const override {
    Card card;
    FLASHRT_TRY(card.open(stream));
    FLASHRT_TRY_DRIVER(cuStreamSynchronize, static_cast<CUstream>(stream));
    FLASHRT_TRY_DRIVER(cuMemcpyDtoH, host, reinterpret_cast<CUdeviceptr>(device), bytes);
    return {};
  }
};

} // namespace
} // namespace flashrt::cuda

const flashrt::Backend &flashrt::cudaBackend() {
  static const cuda::CudaBackend backend;
  return backend;
}
