#include "cuda/CaptureSums.h"

#include "common/Functions.h"
#include "cuda/Images.h"

namespace flashrt::cuda {

Status countCaptureSums(BackwardArguments &args) {
  const Problem &problem = args.problem;
  if (!problem.hasScoreFunction() || problem.functions->ptx.gradient_reads == 0)
    return {};
  int64_t elements = 0;
  for (const flashrt_capture &capture : capturesOf(problem)) {
    elements += isDifferentiated(problem, capture) ? countElements(capture) : 0;
    if (elements > INT32_MAX)
      return failure(FLASHRT_UNSUPPORTED,
                     "on CUDA the captures with gradients must have fewer than 2^31 elements");
  }
  args.captureElements = int(elements);
  args.gradientReads = int(problem.functions->ptx.gradient_reads);
  return {};
}

Status launchCaptureSums(const Card &card, const Launch &gather, BackwardArguments &args) {
  const Problem &problem = args.problem;
  FLASHRT_TRY_DRIVER(cuMemsetD32Async, reinterpret_cast<CUdeviceptr>(args.captureSums), 0,
                     captureSumBytes(args) / 4, static_cast<CUstream>(problem.stream));
  FLASHRT_TRY(card.launch(gather, &args, problem.stream));

  const ExactSum *sums = args.captureSums;
  for (const flashrt_capture &capture : capturesOf(problem)) {
    const int64_t elements = countElements(capture);
    if (!isDifferentiated(problem, capture) || elements == 0)
      continue;
    RoundingArguments rounding{problem, sums, capture.gradient, int(elements)};
    for (int axis = capture.rank - 1; axis >= 0; --axis) {
      if (capture.sizes[axis] == 1)
        continue;
      rounding.sizes[rounding.rank] = int(capture.sizes[axis]);
      rounding.strides[rounding.rank++] = capture.gradient_strides[axis];
    }
    constexpr int warps = RoundingArguments::kWarps;
    const int64_t blocks = ceilDiv(elements, int64_t{32} * warps);
    FLASHRT_TRY(card.launch({flashrt_image_auxiliary, "round_sums", {blocks, 1, 1}, warps, 0},
                            &rounding, problem.stream));
    sums += elements;
  }
  return {};
}

} // namespace flashrt::cuda
