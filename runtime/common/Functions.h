// What every backend needs in order to run a caller's functions: the frame through which they find
// their captures, and the way back for those captures' gradients.
#ifndef FLASHRT_COMMON_FUNCTIONS_H
#define FLASHRT_COMMON_FUNCTIONS_H

#include "common/Problem.h"
#include "common/Status.h"

#include <span>
#include <vector>

namespace flashrt {

inline constexpr char functionFault[] =
    "a function reads outside a capture, or divides an integer by zero";

/// Checks `problem.functions`, if there are any, but not that their captures have data.
Status checkFunctions(const Problem &problem);
Status checkCaptureBuffers(const Problem &problem);

std::span<const flashrt_capture> capturesOf(const Problem &problem);
int64_t countElements(const flashrt_capture &capture);

/// Whether this pass adds to the capture's gradient.
inline bool isDifferentiated(const Problem &problem, const flashrt_capture &capture) {
  return problem.backward && problem.hasScoreFunction() && capture.gradient;
}

/// Adds row-major `sums` to a gradient in host memory.
void addToGradient(const flashrt_capture &capture, const float *sums);

/// The words of the frame. An empty capture points at `spare`, and capture n's sums at `sums[n]`.
std::vector<int64_t> makeFrame(const Problem &problem, const void *spare,
                               std::span<std::vector<float>> sums = {});

/// One call's frame on the host. The problem must have functions, and outlive this.
class HostFrame {
public:
  explicit HostFrame(const Problem &problem);
  HostFrame(const HostFrame &) = delete;
  HostFrame &operator=(const HostFrame &) = delete;

  /// The problem's functions, with their context.
  const flashrt_functions *functions() const { return &bound; }

  /// Fails if a function went wrong. Otherwise adds up the gradients of the captures.
  Status finish();

private:
  const Problem &problem;
  std::vector<std::vector<float>> sums; // For each capture.
  std::vector<int64_t> words;
  flashrt_functions bound;
};

} // namespace flashrt

#endif // FLASHRT_COMMON_FUNCTIONS_H
