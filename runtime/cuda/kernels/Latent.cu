// The forward kernels for latent attention (DeepSeek-AI, 2024), whose values are the first 512 of
// the keys' 576 columns. The build sets FLASHRT_ELEMENT, and FLASHRT_TILINGS to a list.
//
// One tile in shared memory serves both products, so the cache is read once. Sums of that width do
// not fit one warp's registers. So several warps share 16 rows: each takes a slice of the depth of
// the first product, they add up their parts, and each takes a slice of the columns of the second.
#include "Forward.cuh"
#include "KeyCopier.cuh"
#include "Products.cuh"
#include "Recall.cuh"

namespace flashrt::cuda {

/// Shared memory holds Q, one or two tiles of K, and each warp's part of the scores. With two, the
/// next K arrives during all of a step.
template <Element E, Tiling kTiling>
class LatentEngine {
  using Queries = SharedTile<kTiling.rows, kTiling.keyWidth>;
  using Keys = SharedTile<kTiling.keys, kTiling.keyWidth>;
  static constexpr int kTileBytes = Queries::kBytes + kTiling.stages * Keys::kBytes;

public:
  static constexpr int kWarpRows = 16;
  static constexpr int kSlices = kTiling.warps * kWarpRows / kTiling.rows;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kValueWidth = kTiling.valueWidth / kSlices;
  static constexpr bool kGeneral = true;
  static constexpr bool kExact = false;

  using Recall = RecallFromShared<kTileBytes + kTiling.partBytes()>;
  using Tile = Fragment<kWarpRows, kKeys>;
  using Sums = Fragment<kWarpRows, kValueWidth>;

  FLASHRT_DEVICE LatentEngine(const Recall &recall, int firstRow)
      : recall(recall), problem(recall.args.problem), firstRow(firstRow), warp(warpIndex()),
        copier(recall, warp) {}

  static FLASHRT_DEVICE int bytes() { return 2; }
  FLASHRT_DEVICE int firstColumn() const { return slice() * kValueWidth; }

  FLASHRT_DEVICE void start(Step step) {
    constexpr int kCopiedRows = kWarpRows / kSlices;
    copier.lookUpPages(step);
    const WorkItem work = recall();
    const int first = unhoisted(warp) * kCopiedRows, index = first + laneIndex();
    const char *query = work.address(problem.query, work.row(index), bytes());
    queries.template startGather<kCopiedRows>(first, index < work.rows ? query : nullptr,
                                              problem.key_width);
    if (kTiling.stages == 2)
      copier.startKeys(lane, otherKeys(), step);
  }

  FLASHRT_DEVICE void score(Tile &tile, Step step, Step next, bool active) {
    if (kTiling.stages == 1) {
      __syncthreads(); // Every warp is done with the previous K.
      copier.startKeys(lane, keys, step);
    }
    copier.lookUpPages(next);
    awaitCopies();
    __syncthreads(); // K is here, and every warp is done with the previous step.
    if (kTiling.stages == 2) {
      keys = otherKeys();
      if (next)
        copier.startKeys(lane, otherKeys(), next);
    }
    if (active)
      putPart();
    __syncthreads();
    if (active)
      addParts(tile);
    else
      tile.discard();
  }

  FLASHRT_DEVICE void accumulate(Sums &sums, const Tile &weights) const {
    addProduct<E>(lane.places(), sums, weights, ownColumns<kKeys>(keys));
  }

  /// Every warp has done with Q, so this one's rows and columns of it can carry its output.
  FLASHRT_DEVICE void store(const Sums &sums, char *target) const {
    ownColumns<kTiling.rows>(queries).template store<E>(
        sums, firstRow, target ? target + bytes() * firstColumn() : nullptr,
        int(problem.value_width) - firstColumn());
  }

private:
  FLASHRT_DEVICE int slice() const { return unsigned(warp) % kSlices; }

  FLASHRT_DEVICE Keys otherKeys() const {
    const uint32_t first = queries.base + Queries::kBytes;
    return {2 * first + Keys::kBytes - keys.base};
  }

  template <int kHeight>
  FLASHRT_DEVICE auto ownColumns(SharedTile<kHeight, kTiling.keyWidth> tile) const {
    using Columns = SharedTile<kHeight, kValueWidth>;
    return Columns{tile.base + slice() * Columns::kBytes};
  }

  /// Where a warp keeps its lane's columns c and c + 1 of both rows.
  FLASHRT_DEVICE float4 &partOf(int owner, int c) const {
    const int index = (owner * Tile::kColumns + c) / 2 * 32 + laneIndex();
    return sharedAt<float4>(queries.base + kTileBytes + sizeof(float4) * index);
  }

  /// A slice has the same chunks of every panel, so its addresses differ from another's in bits
  /// that the loop leaves alone.
  FLASHRT_DEVICE void putPart() const {
    constexpr int kChunks = 8 / kSlices;
    const LanePlaces places = lane.places();
    const uint32_t own = 16 * kChunks * slice();
    Tile part{};
#pragma unroll
    for (int panel = 0; panel < Keys::kPanels; ++panel)
#pragma unroll
      for (int chunk = 8 * panel; chunk < 8 * panel + kChunks; chunk += 2) {
        const Matrices left = loadMatrices(queries.at(places.down ^ own, firstRow, chunk));
#pragma unroll
        for (int n = 0; n < kKeys / 16; ++n)
          part.template addBlock<E>(0, n, left,
                                    loadMatrices(keys.at(places.across ^ own, 16 * n, chunk)));
      }
#pragma unroll
    for (int c = 0; c < Tile::kColumns; c += 2)
      partOf(warp, c) = {part.at[0][c], part.at[0][c + 1], part.at[1][c], part.at[1][c + 1]};
  }

  /// Every slice adds in the same order, and so has the same scores to the last bit.
  FLASHRT_DEVICE void addParts(Tile &tile) const {
    tile = {};
#pragma unroll
    for (int other = 0; other < kSlices; ++other)
#pragma unroll
      for (int c = 0; c < Tile::kColumns; c += 2) {
        const float4 part = partOf(warp - slice() + other, c);
        tile.at[0][c] += part.x;
        tile.at[0][c + 1] += part.y;
        tile.at[1][c] += part.z;
        tile.at[1][c + 1] += part.w;
      }
  }

  const Recall &recall;
  const Problem &problem;
  const int firstRow, warp;
  const Lane<false> lane;
  KeyCopier<kKeys / kTiling.warps, /*kMayBePaged=*/true, Recall> copier;
  const Queries queries{sharedBase()};
  Keys keys{queries.base + queries.kBytes}; ///< Of the current step.
};

#define FLASHRT_DEFINE_KERNEL(NAME, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(32 * Tiling{__VA_ARGS__}.warps)                     \
      NAME(const __grid_constant__ Arguments args) {                                               \
    forward<LatentEngine<Element::FLASHRT_ELEMENT, Tiling{__VA_ARGS__}>>(args);                    \
  }

FLASHRT_TILINGS(FLASHRT_DEFINE_KERNEL)

} // namespace flashrt::cuda
