// A piece of a matrix in shared memory as f32, and its products without tensor cores. Fragments are
// laid out as on the tensor cores, so masks and softmax are the same code.
#ifndef FLASHRT_CUDA_KERNELS_PLAINTILE_CUH
#define FLASHRT_CUDA_KERNELS_PLAINTILE_CUH

#include "Arguments.h"
#include "Formats.cuh"
#include "Fragment.cuh"
#include "Tilings.h"

namespace flashrt::cuda {

/// Some columns of a view. `count` may be zero or less.
struct Piece {
  static constexpr int kMost = kPlainTiling.keyWidth;
  static constexpr int kGroup = 32; ///< Columns are loaded, and summed, in groups of so many.

  int first;
  int count;

  static FLASHRT_DEVICE Piece from(int first, int width, int most = kMost) {
    return {first, min(width - first, most)};
  }
};

/// Rows of a view, of which lane l knows where the warp's row l begins.
struct LaneRows {
  const flashrt_view &view;
  const char *row;

  /// The lane's row counts as zeros if it is `leftOut`.
  FLASHRT_DEVICE LaneRows unless(bool leftOut) const { return {view, leftOut ? nullptr : row}; }

  template <class Visit>
  FLASHRT_DEVICE void withFormat(Visit visit) const {
    cuda::withFormat(view.dtype, visit);
  }
  static FLASHRT_DEVICE float scaleOf(int) { return 1; }
};

/// Rows of keys or values, which may have 8 bits and a scale.
struct CacheRows : LaneRows {
  float scale;

  template <class Visit>
  FLASHRT_DEVICE void withFormat(Visit visit) const {
    withCacheFormat(view.dtype, visit);
  }
  FLASHRT_DEVICE float scaleOf(int lane) const { return fromLane(scale, lane); }
};

/// A warp's rows of a tile, or all of them.
struct PlainTile {
  float *base;

  /// Shared memory holds a tile of the block's rows, and then one of its keys.
  static FLASHRT_DEVICE PlainTile ofRows() { return {reinterpret_cast<float *>(sharedMemory)}; }
  static FLASHRT_DEVICE PlainTile ofKeys() { return ofRows().from(kPlainTiling.rows); }

  FLASHRT_DEVICE float *row(int index) const { return base + index * kPlainPitch; }
  FLASHRT_DEVICE PlainTile from(int index) const { return {row(index)}; }

  /// Null rows, and the rest of the last group, become zero.
  template <class Rows = LaneRows>
  FLASHRT_DEVICE void load(int rows, Rows source, Piece piece) const {
    source.withFormat([&](auto format) {
#pragma unroll 1
      for (int group = 0; group < piece.count; group += Piece::kGroup) {
        const int column = group + laneIndex();
        const int64_t offset = (piece.first + column) * source.view.strides[3];
#pragma unroll 8
        for (int r = 0; r < rows; ++r) {
          const char *theirs = fromLane(source.row, r);
          const float scale = source.scaleOf(r);
          row(r)[column] =
              theirs && column < piece.count ? scale * loadReal(format, theirs, offset) : 0;
        }
      }
    });
  }

  /// Writes a fragment to global memory by way of these rows. Lane l gives the target of row l, or
  /// null to leave it out.
  template <int kRows, int kWidth>
  FLASHRT_DEVICE void store(const Fragment<kRows, kWidth> &values, const flashrt_view &view,
                            char *target, Piece piece) const {
    __syncwarp();
    values.put(base, kPlainPitch);
    __syncwarp();
    withFormat(view.dtype, [&](auto format) {
#pragma unroll 1
      for (int r = 0; r < kRows; ++r) {
        char *theirs = fromLane(target, r);
#pragma unroll 1
        for (int column = laneIndex(); theirs && column < piece.count; column += 32)
          storeReal(format, theirs, (piece.first + column) * view.strides[3], row(r)[column]);
      }
    });
  }
};

/// sum += A . transpose(B), over `depth` columns of both.
template <class Tile>
FLASHRT_DEVICE void addProductTransposed(Tile &sum, PlainTile a, PlainTile b, int depth) {
#pragma unroll 1
  for (int d = 0; d < depth; d += 4) {
    float4 left[Tile::kRows];
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r)
      left[r] = *reinterpret_cast<const float4 *>(a.row(fragmentRow(r)) + d);
#pragma unroll
    for (int c = 0; c < Tile::kColumns; ++c) {
      const float4 y = *reinterpret_cast<const float4 *>(b.row(fragmentColumn(c)) + d);
#pragma unroll
      for (int r = 0; r < Tile::kRows; ++r) {
        const float4 x = left[r];
        // Summing in fours costs a fifth instruction, and halves the rounding error.
        sum.at[r][c] += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
      }
    }
  }
}

/// sum += A . B, for the groups that hold B's first `columns` columns.
template <int kRows, int kColumns, int kDepth>
FLASHRT_DEVICE void addProduct(Fragment<kRows, kColumns> &sum, const Fragment<kRows, kDepth> &a,
                               PlainTile b, int columns) {
#pragma unroll 1
  for (int owner = 0; owner < 4; ++owner) { // The lane of the quad whose columns of A these are.
    Fragment<kRows, kDepth> theirs = a;
    theirs.transform([&](float x, int, int) { return __shfl_sync(kAllLanes, x, owner, 4); });
    const float *right = b.row(2 * owner) + fragmentColumn(0);
#pragma unroll
    for (int group = 0; group < kColumns; group += Piece::kGroup) {
      if (group >= columns)
        break;
#pragma unroll
      for (int k = 0; k < kDepth / 4; ++k)
#pragma unroll
        for (int c = group / 4; c < (group + Piece::kGroup) / 4; c += 2) {
          const float2 pair = *reinterpret_cast<const float2 *>(
              right + columnStep(k) * kPlainPitch + columnStep(c));
#pragma unroll
          for (int r = 0; r < kRows / 8; ++r) {
            sum.at[r][c] += theirs.at[r][k] * pair.x;
            sum.at[r][c + 1] += theirs.at[r][k] * pair.y;
          }
        }
    }
  }
}

/// What the plain engines share: a warp's part in copying and multiplying the block's two tiles.
class PlainWarp {
public:
  static constexpr int kRows = kPlainTiling.rows;
  static constexpr int kWarpRows = kRows / kPlainTiling.warps;
  static constexpr int kKeys = kPlainTiling.keys;
  static constexpr int kWidth = Piece::kMost;
  static constexpr bool kExact = true;

  using Tile = Fragment<kWarpRows, kKeys>;

  FLASHRT_DEVICE PlainWarp(const Problem &problem, int firstRow)
      : problem(problem), firstRow(firstRow), elementBytes(elementSize(problem.query.dtype)) {}

  FLASHRT_DEVICE int bytes() const { return elementBytes; }

  /// Block z takes piece z of its results' width.
  static FLASHRT_DEVICE int firstColumn() { return blockIdx.z * kWidth; }

protected:
  static constexpr int kCopiedKeys = kKeys / kPlainTiling.warps; ///< The keys that a warp copies.

  FLASHRT_DEVICE int firstKeyRow() const { return firstRow / kWarpRows * kCopiedKeys; }
  FLASHRT_DEVICE int laneKey(int key) const {
    return key + firstKeyRow() + laneIndex() % kCopiedKeys;
  }
  FLASHRT_DEVICE PlainTile ownRows() const { return PlainTile::ofRows().from(firstRow); }
  FLASHRT_DEVICE PlainTile ownKeys() const { return PlainTile::ofKeys().from(firstKeyRow()); }

  /// tile = rows . transpose(keys), a piece at a time. The whole block calls this. A warp that will
  /// not use its rows, or has them from the last call, passes false for `loadsRows`.
  template <class Keys = LaneRows>
  FLASHRT_DEVICE void multiplyPieces(Tile &tile, LaneRows rows, Keys keys, int width,
                                     bool loadsRows, bool active) const {
    tile = {};
#pragma unroll 1
    for (int first = 0; first < width; first += kWidth) {
      const Piece piece = Piece::from(first, width);
      __syncthreads(); // Every warp is done with what the tiles held.
      if (loadsRows)
        ownRows().load(kWarpRows, rows, piece);
      ownKeys().load(kCopiedKeys, keys, piece);
      __syncthreads();
      if (active)
        addProductTransposed(tile, ownRows(), PlainTile::ofKeys(), piece.count);
    }
  }

  /// The whole block calls this.
  template <class Keys = LaneRows>
  FLASHRT_DEVICE void replaceKeys(Keys keys, Piece piece) const {
    __syncthreads();
    ownKeys().load(kCopiedKeys, keys, piece);
    __syncthreads();
  }

  const Problem &problem;
  const int firstRow;
  const int elementBytes;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_PLAINTILE_CUH
