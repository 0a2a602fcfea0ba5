// The C entry points: each validates, finds the backend, and turns the outcome into a status code.
#include "common/Atoms.h"
#include "common/Functions.h"
#include "common/Validation.h"
#include "cpu/Tiling.h"
#include "cuda/Variants.h"

#include <algorithm>
#include <exception>
#include <new>

using namespace flashrt;

static_assert(sizeof(flashrt_atom) == 8 * sizeof(int32_t), "DeepSpeed's layout");

namespace {

// Of fixed size, so that reporting a lack of memory needs none.
thread_local char lastError[512];

flashrt_status report(flashrt_status code, std::string_view reason) {
  lastError[reason.copy(lastError, sizeof lastError - 1)] = '\0';
  return code;
}

template <typename Body>
flashrt_status guarded(Body body) noexcept {
  try {
    const Status status = body();
    return report(status.code, status.reason);
  } catch (const std::bad_alloc &) {
    return report(FLASHRT_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception &error) {
    return report(FLASHRT_DEVICE_ERROR, error.what());
  }
}

Status findBackend(flashrt_device device, const Backend *&backend) {
  switch (device) {
  case FLASHRT_DEVICE_CPU:
#ifdef FLASHRT_HAS_CPU
    backend = &cpuBackend();
    return {};
#else
    return failure(FLASHRT_NO_DEVICE, "libflashrt was built without its CPU backend");
#endif
  case FLASHRT_DEVICE_CUDA:
#ifdef FLASHRT_HAS_CUDA
    backend = &cudaBackend();
    return {};
#else
    return failure(FLASHRT_NO_DEVICE, "libflashrt was built without its CUDA backend");
#endif
  case FLASHRT_DEVICE_REFERENCE:
    backend = &referenceBackend();
    return {};
  default:
    return invalid("there is no device number ", device);
  }
}

enum class Buffers { OnDevice, OnHost };

/// A valid problem with the backend and the kernel that will run it.
struct Call {
  Problem problem;
  const Backend *backend = nullptr;
  const Kernel *kernel = nullptr;

  Status prepare(const flashrt_attention_params *params, const flashrt_atom *atoms = nullptr) {
    FLASHRT_TRY(makeProblem(params, atoms, problem));
    return choose();
  }

  Status prepareBackward(const flashrt_attention_params *params,
                         const flashrt_attention_gradients *gradients) {
    FLASHRT_TRY(makeBackwardProblem(params, gradients, problem));
    return choose();
  }

  Status choose() {
    FLASHRT_TRY(findBackend(problem.device, backend));
    return backend->choose(problem, kernel);
  }

  bool onCard() const { return problem.device == FLASHRT_DEVICE_CUDA; }
  bool hasWork() const {
    if (problem.backward)
      return problem.kv_heads > 0;
    return problem.batch > 0 && problem.query_heads > 0 && problem.query_length > 0;
  }

  Status workspaceSize(uint64_t *bytes) const {
    if (!bytes)
      return invalid("bytes is null");
    *bytes = 0;
    return hasWork() ? backend->workspaceSize(problem, *kernel, *bytes) : Status{};
  }

  Status run(Buffers buffers) {
    const bool staged = buffers == Buffers::OnHost;
    FLASHRT_TRY(checkBuffers(problem));
    FLASHRT_TRY(checkCaptureBuffers(problem));
    if (staged || !onCard()) {
      FLASHRT_TRY(checkTables(problem, nullptr));
      return compute(staged);
    }
    FLASHRT_TRY(compute(staged));
    const bool mayBeBad = problem.hasTables() || problem.hasFunctions();
    return mayBeBad && problem.batch > 0 ? backend->deferTableCheck(problem) : Status{};
  }

  Status compute(bool staged) const {
    if (!hasWork())
      return {};
    if (onCard() || !problem.hasFunctions())
      return dispatch(problem, staged);
    HostFrame frame(problem);
    Problem bound = problem;
    bound.functions = frame.functions();
    FLASHRT_TRY(dispatch(bound, staged));
    return frame.finish();
  }

  Status dispatch(const Problem &work, bool staged) const {
    if (work.backward)
      return staged ? backend->backwardStaged(work, *kernel) : backend->backward(work, *kernel);
    return staged ? backend->forwardStaged(work, *kernel) : backend->forward(work, *kernel);
  }
};

Status forward(const flashrt_attention_params *params, const flashrt_atom *atoms, Buffers buffers) {
  Call call;
  FLASHRT_TRY(call.prepare(params, atoms));
  return call.run(buffers);
}

Status backward(const flashrt_attention_params *params,
                const flashrt_attention_gradients *gradients, Buffers buffers) {
  Call call;
  FLASHRT_TRY(call.prepareBackward(params, gradients));
  return call.run(buffers);
}

/// `Work` is Append or Padding.
template <typename Work>
Status moveTokens(const Work &work, Status (Backend::*move)(const Work &) const) {
  // Host memory needs no kernel, so it does not need the CPU backend either.
  const bool onCard = work.device == FLASHRT_DEVICE_CUDA;
  const Backend *backend = &referenceBackend();
  if (work.device != FLASHRT_DEVICE_CPU)
    FLASHRT_TRY(findBackend(work.device, backend));
  if (!onCard || work.validates)
    FLASHRT_TRY(checkTables(work, onCard ? backend : nullptr));
  return (backend->*move)(work);
}

Status movePadding(const flashrt_padding_params *params, bool pads) {
  Padding padding{};
  FLASHRT_TRY(makePadding(params, pads, padding));
  return moveTokens(padding, &Backend::movePadding);
}

} // namespace

const char *flashrt_last_error() { return lastError; }

flashrt_status flashrt_device_available(flashrt_device device) {
  return guarded([&] {
    const Backend *backend = nullptr;
    FLASHRT_TRY(findBackend(device, backend));
    return backend->available();
  });
}

flashrt_status flashrt_attention_supported(const flashrt_attention_params *params,
                                           const char **kernel) {
  return guarded([&] {
    Call call;
    FLASHRT_TRY(call.prepare(params));
    if (kernel)
      *kernel = call.kernel->name;
    return Status{};
  });
}

flashrt_status flashrt_attention_workspace_size(const flashrt_attention_params *params,
                                                uint64_t *bytes) {
  return guarded([&] {
    Call call;
    FLASHRT_TRY(call.prepare(params));
    return call.workspaceSize(bytes);
  });
}

flashrt_status flashrt_attention_forward(const flashrt_attention_params *params) {
  return guarded([&] { return forward(params, nullptr, Buffers::OnDevice); });
}

flashrt_status flashrt_attention_forward_staged(const flashrt_attention_params *params) {
  return guarded([&] { return forward(params, nullptr, Buffers::OnHost); });
}

flashrt_status flashrt_attention_forward_atoms(const flashrt_attention_params *params,
                                               const flashrt_atom *atoms) {
  return guarded([&] {
    if (!atoms && params && params->batch != 0)
      return invalid("atoms is null");
    return forward(params, atoms, Buffers::OnDevice);
  });
}

flashrt_status flashrt_attention_backward(const flashrt_attention_params *params,
                                          const flashrt_attention_gradients *gradients) {
  return guarded([&] { return backward(params, gradients, Buffers::OnDevice); });
}

flashrt_status flashrt_attention_backward_staged(const flashrt_attention_params *params,
                                                 const flashrt_attention_gradients *gradients) {
  return guarded([&] { return backward(params, gradients, Buffers::OnHost); });
}

flashrt_status
flashrt_attention_backward_workspace_size(const flashrt_attention_params *params,
                                          const flashrt_attention_gradients *gradients,
                                          uint64_t *bytes) {
  return guarded([&] {
    Call call;
    FLASHRT_TRY(call.prepareBackward(params, gradients));
    return call.workspaceSize(bytes);
  });
}

flashrt_status flashrt_attention_validate(const flashrt_attention_params *params,
                                          const flashrt_atom *atoms) {
  return guarded([&] {
    Call call;
    FLASHRT_TRY(call.prepare(params, atoms));
    FLASHRT_TRY(checkBuffers(call.problem));
    return checkTables(call.problem, call.onCard() ? call.backend : nullptr);
  });
}

flashrt_status flashrt_deferred_error(flashrt_device device, void *stream) {
  return guarded([&] {
    const Backend *backend = nullptr;
    FLASHRT_TRY(findBackend(device, backend));
    return backend->takeDeferredError(stream);
  });
}

flashrt_status flashrt_cache_append(const flashrt_append_params *params) {
  return guarded([&] {
    Append append{};
    FLASHRT_TRY(makeAppend(params, append));
    return moveTokens(append, &Backend::append);
  });
}

flashrt_status flashrt_unpad(const flashrt_padding_params *params) {
  return guarded([&] { return movePadding(params, /*pads=*/false); });
}

flashrt_status flashrt_pad(const flashrt_padding_params *params) {
  return guarded([&] { return movePadding(params, /*pads=*/true); });
}

flashrt_status flashrt_plan_atoms(const flashrt_attention_params *params, int32_t max_queries,
                                  int32_t workers, flashrt_atom *atoms, int64_t capacity,
                                  int64_t *count) {
  return guarded([&] {
    if (!count)
      return invalid("count is null");
    Problem problem;
    std::vector<flashrt_atom> planned;
    FLASHRT_TRY(makeProblem(params, nullptr, problem));
    FLASHRT_TRY(planAtoms(problem, max_queries, workers, planned));
    *count = int64_t(planned.size());
    if (atoms && *count > capacity)
      return invalid("the plan has ", *count, " atoms but capacity is ", capacity);
    if (atoms)
      std::ranges::copy(planned, atoms);
    return Status{};
  });
}

flashrt_status flashrt_preferred_block_sizes(const char *target, flashrt_dtype dtype,
                                             int64_t key_width, int64_t value_width,
                                             flashrt_block_sizes *sizes) {
  return guarded([&] {
    if (!target || !sizes)
      return invalid(target ? "sizes" : "target", " is null");
    const std::optional<Target> parsed = parseTarget(target);
    if (!parsed)
      return invalid("there is no target named '", target, "'");
    if (key_width < 1 || value_width < 1)
      return invalid("widths must be positive, but are ", key_width, " and ", value_width);
    const ProblemKind kind{dtype, key_width, value_width, {Feature::Packed, Feature::Paged}};
    if (!findKernel(*parsed, kind))
      return failure(FLASHRT_UNSUPPORTED, whyNoKernel(*parsed, kind));
    if (*parsed == Target::Cpu) {
      *sizes = {cpu::tileRows(key_width, value_width), cpu::blockKeys};
    } else {
      const cuda::Tiling &tiling = cuda::tilingOnFullCard(*parsed, kind);
      *sizes = {tiling.rows, tiling.keys};
    }
    return Status{};
  });
}
