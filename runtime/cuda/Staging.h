// Copies of a problem's host buffers on the card.
#ifndef FLASHRT_CUDA_STAGING_H
#define FLASHRT_CUDA_STAGING_H

#include "common/Operands.h"
#include "cuda/Driver.h"

#include <vector>

namespace flashrt::cuda {

/// Lives within a Card's lifetime. Its copies are ordered with the default stream.
class Staging {
public:
  explicit Staging(const Problem &host) : host(host), device(host) {}
  Staging(const Staging &) = delete;
  Staging &operator=(const Staging &) = delete;
  ~Staging();

  Status upload();
  Status addWorkspace(uint64_t bytes);

  /// The same problem, on the card's copies and the default stream.
  const Problem &onCard() const { return device; }

  /// Waits for the kernels. Writes the elements of the results, and nothing between them.
  Status download();

private:
  Status allocate(uint64_t bytes, void *&memory);
  Status upload(const Operand &operand);
  Status upload(flashrt_capture &capture);
  Status downloadCaptureGradients();

  const Problem &host;
  Problem device;
  std::vector<CUdeviceptr> allocations;

  // What `device` points at.
  flashrt_functions functions{};
  std::vector<flashrt_capture> captures;
  std::vector<std::vector<int64_t>> gradientStrides;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_STAGING_H
