#include "cuda/TokenMoves.h"

#include "cuda/Images.h"
#include "cuda/kernels/TableArguments.h"

#include <algorithm>

namespace flashrt::cuda {
namespace {

/// Joins each two neighbours along the last axis into one element, if their places allow it.
bool joinElements(Padding &p) {
  const auto joins = [&](const void *data, std::span<const int64_t> strides) {
    return reinterpret_cast<uintptr_t>(data) % (2 * p.element_size) == 0 && strides.back() == 1 &&
           std::ranges::all_of(strides.first(strides.size() - 1),
                               [](int64_t stride) { return stride % 2 == 0; });
  };
  const std::span padded(p.padded_strides, 2 + p.token_rank);
  const std::span packed(p.packed_strides, 1 + p.token_rank);
  if (p.token_rank == 0 || p.token_sizes[p.token_rank - 1] % 2 != 0 || !joins(p.padded, padded) ||
      !joins(p.packed, packed))
    return false;
  for (const std::span strides : {padded, packed})
    for (int64_t &stride : strides.first(strides.size() - 1))
      stride /= 2;
  p.token_sizes[p.token_rank - 1] /= 2;
  p.element_size *= 2;
  return true;
}

} // namespace

Status launchAppend(const Card &card, Append append) {
  if (append.batch == 0)
    return {};
  if (append.batch > INT32_MAX)
    return failure(FLASHRT_UNSUPPORTED, "on CUDA batch can be at most ", INT32_MAX, ", but is ",
                   append.batch);
  // The lengths of packed sequences lie on the card, so each gets the blocks for their mean.
  const int64_t tokens = ceilDiv(append.token_count, append.starts.data ? append.batch : 1);
  const int64_t blocks = clampIndex(ceilDiv(tokens * append.heads, kTableWarps), 1, 4096);
  return card.launch(
      {flashrt_image_tables, "cache_append", {append.batch, blocks, 1}, kTableWarps, 0}, &append,
      append.stream);
}

Status launchPadding(const Card &card, Padding padding) {
  if (padding.moveCount() == 0)
    return {};
  while (padding.element_size < 16 && joinElements(padding)) {
  }
  const int64_t blocks = std::min<int64_t>(ceilDiv(padding.moveCount(), kTableWarps), 1 << 20);
  return card.launch({flashrt_image_tables, "move_padding", {blocks, 1, 1}, kTableWarps, 0},
                     &padding, padding.stream);
}

} // namespace flashrt::cuda
