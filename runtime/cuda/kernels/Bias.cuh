// Reading a tile of the bias into the layout of a Fragment.
#ifndef FLASHRT_CUDA_KERNELS_BIAS_CUH
#define FLASHRT_CUDA_KERNELS_BIAS_CUH

#include "Formats.cuh"
#include "Fragment.cuh"
#include "WorkItem.cuh"

namespace flashrt::cuda {

/// `row` holds `count` elements, which lie `stride` apart. The rest count as zeros.
template <class Format, int kColumns>
FLASHRT_DEVICE void readElements(Format, float (&terms)[kColumns], const char *row, int count,
                                 int64_t stride) {
  const int first = fragmentColumn(0);
  const auto *element = reinterpret_cast<const typename Format::Bits *>(row) + first * stride;
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    terms[c] = Format::widen(columnStep(c) < count - first ? __ldg(element) : 0);
    element += (columnStep(c + 1) - columnStep(c)) * stride;
  }
}

/// The same for a row that is contiguous, aligned and long enough. In f32 the lanes' own pairs make
/// up whole sectors.
template <int kColumns>
FLASHRT_DEVICE void readWide(SingleFormat, float (&terms)[kColumns], const char *row) {
  const float2 *pairs = reinterpret_cast<const float2 *>(row) + laneIndex() % 4;
#pragma unroll
  for (int c = 0; c < kColumns; c += 2) {
    const float2 pair = __ldg(pairs + 2 * c);
    terms[c] = pair.x;
    terms[c + 1] = pair.y;
  }
}

/// In 16 bits a quad reads a sector of 16 keys at once. An even lane takes its own pair of the
/// first eight keys and its neighbour's, an odd lane those of the second eight, and they trade.
template <Element E, int kColumns>
FLASHRT_DEVICE void readWide(HalfFormat<E>, float (&terms)[kColumns], const char *row) {
  const int lane = laneIndex();
  const bool odd = lane & 1;
  const uint2 *fours = reinterpret_cast<const uint2 *>(row) + (2 * (lane & 1) + (lane >> 1 & 1));
#pragma unroll
  for (int c = 0; c < kColumns; c += 4) {
    const uint2 own = __ldg(fours + c);
    const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? own.x : own.y, 1);
    const float2 first = widenPair<E>(odd ? traded : own.x);
    const float2 second = widenPair<E>(odd ? own.y : traded);
    terms[c] = first.x;
    terms[c + 1] = first.y;
    terms[c + 2] = second.x;
    terms[c + 3] = second.y;
  }
}

/// tile = tile * factor + bias, where `tile` holds a warp's rows from `firstRow`, and the keys from
/// `firstKey`. The whole warp calls this. What it adds past the sequence's last key is left for the
/// mask.
///
/// Registers are free for only a piece at a time: `kMostKeys` keys of one of each lane's rows. So
/// that the pieces do not each wait for memory, the tile is first called into L1, and the next into
/// L2.
template <int kMostKeys, int kRows, int kKeys>
FLASHRT_DEVICE void addBias(Fragment<kRows, kKeys> &tile, const WorkItem &work, int firstRow,
                            int firstKey, float factor) {
  constexpr int kPieceKeys = kKeys < kMostKeys ? kKeys : kMostKeys, kColumns = kPieceKeys / 4;
  constexpr int kAcross = kKeys / kPieceKeys, kPieces = kRows / 8 * kAcross;
  const flashrt_view &bias = work.args.problem.bias;
  const int bytes = work.args.biasBytes;
  const int64_t stride = bytes * bias.strides[3];
  const int count = int(work.args.problem.key_length) - firstKey;
  const bool wide = work.args.biasIsWide && count >= kKeys;
  const Row row = work.row(firstRow + laneIndex() % kRows);
  const char *laneRow = static_cast<const char *>(bias.data) + firstKey * stride +
                        bytes * offsetOf(bias, work.b, row.head, row.query);
  if (wide) {
    const int ahead = count >= 2 * kKeys ? kKeys * bytes : 0;
#pragma unroll
    for (int key = 0; key < kKeys; key += 32) {
      prefetchToL1(laneRow + key * bytes);
      prefetchToL2(laneRow + key * bytes + ahead);
    }
  }

#pragma unroll 1
  for (unsigned piece = 0; piece < kPieces; ++piece) {
    const int key = piece % kAcross * kPieceKeys;
    const char *source = fromLane(laneRow, fragmentRow(piece / kAcross)) + key * stride;
    float terms[kColumns];
    withFormat(bias.dtype, [&](auto format) {
      if (wide)
        readWide(format, terms, source);
      else
        readElements(format, terms, source, count - key, bias.strides[3]);
    });
#pragma unroll
    for (unsigned which = 0; which < kPieces;
         ++which) // Registers cannot be indexed; the asm keeps the branch.
      if (which == piece) {
#pragma unroll
        for (int c = 0; c < kColumns; ++c)
          asm volatile("fma.rn.f32 %0, %0, %1, %2;"
                       : "+f"(tile.at[which / kAcross][which % kAcross * kColumns + c])
                       : "f"(factor), "f"(terms[c]));
      }
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_BIAS_CUH
