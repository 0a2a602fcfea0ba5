// The gradients of the tables that a score function reads, on a row engine (GradQuery.cuh). Any
// score may have read any element, so no block can own one. They meet in sums that are exact, and
// so the same in whatever order the blocks run.
#ifndef FLASHRT_CUDA_KERNELS_GRADCAPTURES_CUH
#define FLASHRT_CUDA_KERNELS_GRADCAPTURES_CUH

#include "ExactSum.cuh"
#include "GradBias.cuh"

namespace flashrt::cuda {

/// Gathers a lane's successive terms for one element, and at the end the whole warp's if they share
/// it. That keeps most of them off a factor for each head, or the ends of a clamped table.
class TermRun {
public:
  FLASHRT_DEVICE explicit TermRun(const BackwardArguments &args) : args(args) {}

  FLASHRT_DEVICE void add(int to, float term) {
    if (to != element)
      flush();
    element = to;
    pending += term;
  }

  /// The whole warp calls this.
  FLASHRT_DEVICE void finish() {
    __syncwarp();
    if (__all_sync(kAllLanes, element == uniform(element))) {
      const float total = warpSum(pending);
      pending = laneIndex() == 0 ? total : 0;
    }
    flush();
    __syncwarp();
  }

private:
  FLASHRT_DEVICE void flush() {
    if (pending != 0 && unsigned(element) < unsigned(args.captureElements))
      addExactly(args.captureSums[element], pending);
    pending = 0;
  }

  const BackwardArguments &args;
  int element = 0;
  float pending = 0;
};

template <int kKeys>
FLASHRT_DEVICE void addToCaptures(const BackwardArguments &args, const TilePair<kKeys> &tiles,
                                  const WorkItem &work, TilePlace place) {
  const int first = place.firstKey + fragmentColumn(0), last = work.allKeys().end - 1;
  Functions functions(work);
#pragma unroll 1
  for (int read = 0; read < args.gradientReads; ++read) {
    TermRun run(args);
#pragma unroll
    for (int r = 0; r < tiles.grads.kRows; ++r) {
      const Row row = work.row(place.firstRow + fragmentRow(r));
#pragma unroll
      for (int c = 0; c < tiles.grads.kColumns; ++c) {
        float term = tiles.grads.at[r][c];
        const int element = functions.captureGradient(row, min(first + columnStep(c), last), read,
                                                      tiles.arguments.at[r][c], term);
        run.add(element, term);
      }
    }
    run.finish();
  }
}

/// Block x takes work item x.
template <class Engine>
FLASHRT_DEVICE void gradCaptures(const BackwardArguments &args) {
  if (!hasCaptureGradient())
    return;
  const WorkItem work(args, blockIdx.x);
  if (work.rows == 0)
    return;
  const ScoreGradients<Engine::kKeys, Engine::kExact, Reach::Scores> gradients{args};
  forEachGradientTile<Engine>(args, gradients, work, work.allKeys(),
                              [&](const auto &tiles, const auto &recall, TilePlace place) {
                                addToCaptures(args, tiles, recall(), place);
                              });
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_GRADCAPTURES_CUH
