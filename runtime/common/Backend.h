#ifndef FLASHRT_COMMON_BACKEND_H
#define FLASHRT_COMMON_BACKEND_H

#include "common/Problem.h"
#include "common/Status.h"
#include "flashrt/capabilities.h"

#include <cstring>

namespace flashrt {

struct Append;
struct Padding;

/// What the C entry points need of a device. The defaults suit one that works in host memory.
///
/// Problems arrive validated. The forward calls get only those with a batch, heads and a query
/// length above zero; the backward calls get any with heads of keys, since sums of nothing must be
/// stored too. `choose` and `workspaceSize` serve both passes. Any method may throw std::bad_alloc.
class Backend {
public:
  virtual ~Backend() = default;

  virtual Status available() const { return {}; }

  /// Picks the kernel, usually by passing the device's target to chooseKernel().
  virtual Status choose(const Problem &problem, const Kernel *&kernel) const = 0;

  virtual Status workspaceSize(const Problem &, const Kernel &, uint64_t &bytes) const {
    bytes = 0;
    return {};
  }

  /// Runs on buffers that lie on the device.
  virtual Status forward(const Problem &problem, const Kernel &kernel) const = 0;

  /// Runs on buffers in host memory, whose tables have been checked.
  virtual Status forwardStaged(const Problem &problem, const Kernel &kernel) const {
    return forward(problem, kernel);
  }

  /// The same two for a backward problem.
  virtual Status backward(const Problem &, const Kernel &kernel) const {
    return failure(FLASHRT_UNSUPPORTED, kernel.name, " has no backward pass");
  }
  virtual Status backwardStaged(const Problem &problem, const Kernel &kernel) const {
    return backward(problem, kernel);
  }

  /// Follows a call whose tables or functions the host could not check. The device is to check
  /// them in its turn, make a bad sequence's results NaN, and keep the fault for
  /// takeDeferredError().
  virtual Status deferTableCheck(const Problem &) const { return {}; }
  virtual Status takeDeferredError(void * /*stream*/) const { return {}; }

  /// The calls of flashrt/tokens.h. Tables in host memory have been checked.
  virtual Status append(const Append &append) const;
  virtual Status movePadding(const Padding &padding) const;

  /// Copies from the device to the host, after the work that is queued on `stream`.
  virtual Status read(void *host, const void *device, size_t bytes, void * /*stream*/) const {
    std::memcpy(host, device, bytes);
    return {};
  }
};

const Backend &referenceBackend();
const Backend &cpuBackend();  // Defined if FLASHRT_HAS_CPU is.
const Backend &cudaBackend(); // Defined if FLASHRT_HAS_CUDA is.

ProblemKind kindOf(const Problem &problem);

/// Looks the problem up in the table of capabilities, or says why it is unsupported.
Status chooseKernel(Target target, const Problem &problem, const Kernel *&kernel);

} // namespace flashrt

#endif // FLASHRT_COMMON_BACKEND_H
