// The forward kernels on mma.sync. The build sets FLASHRT_ELEMENT, and FLASHRT_TILINGS to a list.
#include "Forward.cuh"
#include "KeyCopier.cuh"
#include "Products.cuh"
#include "Recall.cuh"

namespace flashrt::cuda {

/// Shared memory holds one tile each of Q, K and V. V arrives while the scores are computed, and
/// the next K during the softmax and the second product.
template <Element E, Tiling kTiling>
class TensorCoreEngine {
  using Queries = SharedTile<kTiling.rows, kTiling.keyWidth>;
  using Keys = SharedTile<kTiling.keys, kTiling.keyWidth>;
  using Values = SharedTile<kTiling.keys, kTiling.valueWidth>;

public:
  static constexpr int kWarpRows = kTiling.rows / kTiling.warps;
  static constexpr int kSlices = 1;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kValueWidth = kTiling.valueWidth;
  static constexpr bool kGeneral = kTiling.general;
  static constexpr bool kExact = false;

#if __CUDA_ARCH__ >= 800
  using Recall = RecallFromShared<Queries::kBytes + Keys::kBytes + Values::kBytes>;
#else
  using Recall = RecallFromRegisters; // The widest tiles fill Turing's shared memory.
#endif

  FLASHRT_DEVICE TensorCoreEngine(const Recall &recall, int firstRow)
      : recall(recall), problem(recall.args.problem), firstRow(firstRow),
        copier(recall, unsigned(firstRow) / kWarpRows) {}

  static FLASHRT_DEVICE int bytes() { return 2; }
  static FLASHRT_DEVICE int firstColumn() { return 0; }

  FLASHRT_DEVICE void start(Step step) {
    copier.lookUpPages(step);
    const WorkItem work = recall();
    const int index = unhoisted(firstRow) + laneIndex();
    const char *query = work.address(problem.query, work.row(index), bytes());
    queries.template startGather<kWarpRows>(firstRow, index < work.rows ? query : nullptr,
                                            problem.key_width);
    copier.startKeys(lane, keys, step);
  }

  FLASHRT_DEVICE void score(Fragment<kWarpRows, kKeys> &tile, Step step, Step next, bool active) {
    awaitCopies();
    __syncthreads(); // K is here, and every warp is done with the previous V.
    copier.startValues(lane, values, step);
    copier.lookUpPages(next);
    if (active) {
      tile = {};
      addProductTransposed<E>(lane.places(), tile, queries, firstRow, keys);
    } else {
      tile.discard();
    }

    awaitCopies();
    __syncthreads(); // V is here, and every warp is done with K.
    if (next)
      copier.startKeys(lane, keys, next);
  }

  FLASHRT_DEVICE void accumulate(Fragment<kWarpRows, kValueWidth> &sums,
                                 const Fragment<kWarpRows, kKeys> &weights) const {
    addProduct<E>(lane.places(), sums, weights, values);
  }

  /// No other warp touches this one's rows of Q, so they can carry its output.
  FLASHRT_DEVICE void store(const Fragment<kWarpRows, kValueWidth> &sums, char *target) const {
    static_assert(kValueWidth <= kTiling.keyWidth);
    const SharedTile<kTiling.rows, kValueWidth> staging{queries.base};
    staging.template store<E>(sums, firstRow, target, problem.value_width);
  }

private:
  const Recall &recall;
  const Problem &problem;
  const int firstRow;
  const Lane<(kWarpRows * kValueWidth < 32 * 128)> lane; ///< 128 sums leave no registers for it.
  KeyCopier<kKeys / kTiling.warps, /*kMayBePaged=*/true, Recall> copier;
  const Queries queries{sharedBase()};
  const Keys keys{queries.base + queries.kBytes};
  const Values values{keys.base + keys.kBytes};
};

#define FLASHRT_DEFINE_KERNEL(NAME, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(32 * Tiling{__VA_ARGS__}.warps,                     \
                                               Tiling{__VA_ARGS__}.blocks)                         \
      NAME(const __grid_constant__ Arguments args) {                                               \
    forward<TensorCoreEngine<Element::FLASHRT_ELEMENT, Tiling{__VA_ARGS__}>>(args);                \
  }

FLASHRT_TILINGS(FLASHRT_DEFINE_KERNEL)

} // namespace flashrt::cuda
