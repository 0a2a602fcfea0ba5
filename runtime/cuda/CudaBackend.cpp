#include "common/Backend.h"
#include "common/Functions.h"
#include "cuda/BackwardPlan.h"
#include "cuda/Plan.h"
#include "cuda/Staging.h"
#include "cuda/Tables.h"
#include "cuda/TokenMoves.h"

namespace flashrt::cuda {
namespace {

constexpr uint64_t unlimited = UINT64_MAX;

/// `Pass` is Plan or BackwardPlan.
template <class Pass>
Status measure(const Card &card, const Problem &problem, uint64_t &bytes) {
  Pass plan;
  FLASHRT_TRY(plan.prepare(problem, card.properties(), unlimited));
  bytes = plan.workspaceSize() + (problem.hasFunctions() ? kFunctionBytes : 0);
  return {};
}

/// Takes the functions' own part off the workspace, and has the card splice them in.
Status bindFunctions(Card &card, Problem &problem) {
  constexpr size_t mostWords = 2048; // A kernel's parameters can have 32 KiB.
  if (problem.workspace_size < kFunctionBytes)
    return invalid("on CUDA a call with functions needs a workspace of at least ", kFunctionBytes,
                   " bytes, but has ", problem.workspace_size);
  problem.functionFault = faultWordOf(problem);
  std::vector<int64_t> frame = makeFrame(problem, /*spare=*/problem.functionFault + 2);
  if (frame.size() > mostWords)
    return failure(FLASHRT_UNSUPPORTED, "on CUDA the frame of the captures can have at most ",
                   mostWords, " words, but has ", frame.size());
  card.useFunctions(problem.functions->ptx, std::move(frame));
  FLASHRT_TRY_DRIVER(cuMemsetD32Async, reinterpret_cast<CUdeviceptr>(problem.workspace), 0,
                     kFunctionBytes / 4, static_cast<CUstream>(problem.stream));
  problem.workspace = static_cast<char *>(problem.workspace) + kFunctionBytes;
  problem.workspace_size -= kFunctionBytes;
  return {};
}

template <class Pass>
Status launch(Problem problem) {
  Card card;
  FLASHRT_TRY(card.open(problem.stream));
  if (reinterpret_cast<uintptr_t>(problem.workspace) % 16 != 0)
    return invalid("workspace is not aligned to 16 bytes");
  if (!problem.workspace)
    problem.workspace_size = 0;
  if (problem.hasFunctions())
    FLASHRT_TRY(bindFunctions(card, problem));
  Pass plan;
  FLASHRT_TRY(plan.prepare(problem, card.properties(), problem.workspace_size));
  return plan.run(card);
}

template <class Pass>
Status launchStaged(const Problem &problem) {
  Card card;
  FLASHRT_TRY(card.open(problem.stream));
  Staging staging(problem);
  FLASHRT_TRY(staging.upload());
  uint64_t bytes = 0;
  FLASHRT_TRY(measure<Pass>(card, staging.onCard(), bytes));
  FLASHRT_TRY(staging.addWorkspace(bytes));
  FLASHRT_TRY(launch<Pass>(staging.onCard()));
  int32_t fault = 0;
  if (problem.hasFunctions())
    FLASHRT_TRY_DRIVER(cuMemcpyDtoH, &fault,
                       reinterpret_cast<CUdeviceptr>(faultWordOf(staging.onCard())), sizeof fault);
  return fault == 0 ? staging.download() : invalid(functionFault);
}

template <class Chosen>
Status chooseFamily(const Problem &problem, const Kernel *&kernel) {
  Card card;
  FLASHRT_TRY(card.open(problem.stream));
  const Chosen *variant = nullptr;
  FLASHRT_TRY(chooseVariant(problem, card.properties(), variant));
  kernel = &capabilitiesOf(variant->family);
  return {};
}

/// The table of capabilities names a family of kernels. Which member runs depends also on sizes,
/// strides and the card, so each method asks again.
class CudaBackend final : public Backend {
  Status available() const override { return Card().open(nullptr); }

  Status choose(const Problem &problem, const Kernel *&kernel) const override {
    return problem.backward ? chooseFamily<BackwardVariant>(problem, kernel)
                            : chooseFamily<Variant>(problem, kernel);
  }

  Status workspaceSize(const Problem &problem, const Kernel &, uint64_t &bytes) const override {
    Card card;
    FLASHRT_TRY(card.open(problem.stream));
    return problem.backward ? measure<BackwardPlan>(card, problem, bytes)
                            : measure<Plan>(card, problem, bytes);
  }

  Status forward(const Problem &problem, const Kernel &) const override {
    return launch<Plan>(problem);
  }
  Status forwardStaged(const Problem &problem, const Kernel &) const override {
    return launchStaged<Plan>(problem);
  }
  Status backward(const Problem &problem, const Kernel &) const override {
    return launch<BackwardPlan>(problem);
  }
  Status backwardStaged(const Problem &problem, const Kernel &) const override {
    return launchStaged<BackwardPlan>(problem);
  }

  Status deferTableCheck(const Problem &problem) const override {
    Card card;
    FLASHRT_TRY(card.open(problem.stream));
    return launchTableCheck(card, problem);
  }

  Status takeDeferredError(void *stream) const override {
    Card card;
    FLASHRT_TRY(card.open(stream));
    return takeTableFault(card, stream);
  }

  Status append(const Append &append) const override {
    Card card;
    FLASHRT_TRY(card.open(append.stream));
    return launchAppend(card, append);
  }

  Status movePadding(const Padding &padding) const override {
    Card card;
    FLASHRT_TRY(card.open(padding.stream));
    return launchPadding(card, padding);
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
