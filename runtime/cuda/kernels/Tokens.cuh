// The kernels of flashrt/tokens.h.
#ifndef FLASHRT_CUDA_KERNELS_TOKENS_CUH
#define FLASHRT_CUDA_KERNELS_TOKENS_CUH

#include "Faults.cuh"
#include "Formats.cuh"
#include "common/Quantize.h"
#include "common/Tokens.h"

namespace flashrt::cuda {

/// Calls `visit` with a value of a type that has so many bytes.
template <class Visit>
FLASHRT_DEVICE void withWord(int bytes, Visit visit) {
  if (bytes == 1)
    visit(uint8_t{});
  else if (bytes == 2)
    visit(uint16_t{});
  else if (bytes == 4)
    visit(uint32_t{});
  else if (bytes == 8)
    visit(uint2{});
  else
    visit(uint4{});
}

/// One head of one new token, which a warp shares.
struct NewRow {
  const Append &append;
  int64_t head;
  int64_t from; ///< How many elements into the tokens it lies.
  Slot to;

  FLASHRT_DEVICE int64_t source(int64_t d) const { return from + d * append.tokens.strides[3]; }
  FLASHRT_DEVICE int64_t target(int64_t d) const {
    return offsetOf(append.cache, to.page, head, to.slot, d);
  }

  template <class Word>
  FLASHRT_DEVICE void copy(Word) const {
#pragma unroll 1
    for (int64_t d = laneIndex(); d < append.width; d += 32)
      static_cast<Word *>(append.cache.data)[target(d)] =
          static_cast<const Word *>(append.tokens.data)[source(d)];
  }

  FLASHRT_DEVICE float read(int64_t d) const {
    float x;
    withFormat(append.tokens.dtype,
               [&](auto format) { x = loadReal(format, append.tokens.data, source(d)); });
    return x;
  }

  /// Returns whether every element is finite.
  template <class Code>
  FLASHRT_DEVICE bool quantize(Code) const {
    int32_t greatest = 0;
#pragma unroll 1
    for (int64_t d = laneIndex(); d < append.width; d += 32)
      greatest = max(greatest, sizeBits(read(d)));
    __syncwarp();
    greatest = ~warpMin(~greatest);

    const flashrt_view &scales = append.scales;
    const float scale = scales.data ? scaleFor<Code>(greatest) : append.givenScale(head);
    if (scales.data && laneIndex() == 0)
      static_cast<float *>(scales.data)[offsetOf(scales, to.page, head, to.slot)] = scale;
#pragma unroll 1
    for (int64_t d = laneIndex(); d < append.width; d += 32)
      static_cast<uint8_t *>(append.cache.data)[target(d)] =
          flashrt::quantize<Code>(read(d), scale);
    return isFinite(bitsAs<float>(greatest));
  }
};

/// The blocks (x, any y) share the new tokens of sequence x. A warp takes a head at a time.
extern "C" __global__ void __launch_bounds__(32 * kTableWarps)
    cache_append(const __grid_constant__ Append append) {
  const int64_t b = blockIdx.x;
  if (const TableFault fault = append.lengthFault(b))
    return record(fault);
  const Tokens tokens = append.newTokens(b);
#pragma unroll 1
  for (int64_t index = blockIdx.y * kTableWarps + warpIndex(); index < tokens.count * append.heads;
       index += gridDim.y * kTableWarps) {
    const int64_t i = index / append.heads, g = index % append.heads;
    NewRow row{append, g, offsetOf(append.tokens, tokens.batch, g, tokens.first + i)};
    if (const TableFault fault = append.findSlot(b, i, row.to))
      record(fault);
    else if (!append.quantizes())
      withWord(elementSize(append.cache.dtype), [&](auto word) { row.copy(word); });
    else
      withCode(append.cache.dtype, [&](auto code) {
        if (!row.quantize(code) && append.needsFiniteTokens())
          record({TableFault::Rule::NotFinite, true, false, b, {i, g}});
      });
  }
}

/// flashrt_pad() and flashrt_unpad(). A warp takes a token at a time.
extern "C" __global__ void __launch_bounds__(32 * kTableWarps)
    move_padding(const __grid_constant__ Padding padding) {
  const int64_t size = padding.tokenSize();
#pragma unroll 1
  for (int64_t index = int64_t{blockIdx.x} * kTableWarps + warpIndex(); index < padding.moveCount();
       index += int64_t{gridDim.x} * kTableWarps) {
    const Padding::Move move = padding.move(index);
    if (move.fault)
      record(move.fault);
    withWord(padding.element_size, [&]<class Word>(Word) {
      const uint32_t bits = move.fault ? ~0U : 0;
      const Word blank = bitsAs<Word>(uint4{bits, bits, bits, bits});
#pragma unroll 1
      for (int64_t element = laneIndex(); element < size; element += 32) {
        const auto [from, to] = padding.locate(element);
        *reinterpret_cast<Word *>(move.to + to) =
            move.from ? *reinterpret_cast<const Word *>(move.from + from) : blank;
      }
    });
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_TOKENS_CUH
