// The calls of flashrt/tokens.h in host memory.
#include "common/Backend.h"
#include "common/Quantize.h"
#include "common/Tokens.h"
#include "common/Validation.h"

#include <algorithm>
#include <span>
#include <vector>

namespace flashrt {
namespace {

float widenF16(uint16_t bits) {
  constexpr int32_t rebias = (127 - 15) << 23;
  const int32_t size = bits & 0x7fff;
  const int32_t normal = (size << 13) + (size < 0x7c00 ? rebias : 2 * rebias);
  const int32_t small = bitsAs<int32_t>(float(size) * 0x1p-24F);
  return bitsAs<float>((size < 0x400 ? small : normal) | uint32_t(bits & 0x8000) << 16);
}

float widenBF16(uint16_t bits) { return bitsAs<float>(uint32_t{bits} << 16); }

/// The loop for a stride of 1 stands apart, so that it is vectorised.
template <typename Body>
void forEachElement(int64_t count, int64_t stride, const Body &body) {
  if (stride == 1) {
    for (int64_t d = 0; d < count; ++d)
      body(d, d);
  } else {
    for (int64_t d = 0; d < count; ++d)
      body(d, d * stride);
  }
}

/// Widens the row that lies `offset` elements into a view of floats, and returns the greatest of
/// its sizeBits().
int32_t readRow(const flashrt_view &view, int64_t offset, std::span<float> row) {
  int32_t greatest = 0;
  const auto read = [&](const auto *from, auto widen) {
    forEachElement(std::ssize(row), view.strides[3], [&](int64_t d, int64_t at) {
      row[d] = widen(from[offset + at]);
      greatest = std::max(greatest, sizeBits(row[d]));
    });
  };
  const auto *shorts = static_cast<const uint16_t *>(view.data);
  if (view.dtype == FLASHRT_F32)
    read(static_cast<const float *>(view.data), [](float x) { return x; });
  else if (view.dtype == FLASHRT_F16)
    read(shorts, [](uint16_t bits) { return widenF16(bits); });
  else
    read(shorts, [](uint16_t bits) { return widenBF16(bits); });
  return greatest;
}

/// Calls `visit(b, i, g, offset, slot)` for each head of each new token, which lies `offset`
/// elements into the tokens.
template <typename Visit>
void forEachRow(const Append &append, const Visit &visit) {
  for (int64_t b = 0; b < append.batch; ++b) {
    const Tokens tokens = append.newTokens(b);
    for (int64_t i = 0; i < tokens.count; ++i) {
      Slot slot{};
      append.findSlot(b, i, slot);
      for (int64_t g = 0; g < append.heads; ++g)
        visit(b, i, g, offsetOf(append.tokens, tokens.batch, g, tokens.first + i), slot);
    }
  }
}

void copyRows(const Append &append) {
  const flashrt_view &tokens = append.tokens, &cache = append.cache;
  const int64_t size = elementSize(cache.dtype);
  const int64_t run = tokens.strides[3] == 1 && cache.strides[3] == 1 ? append.width : 1;
  forEachRow(append, [&](int64_t, int64_t, int64_t g, int64_t offset, Slot to) {
    for (int64_t d = 0; d < append.width; d += run)
      std::memcpy(static_cast<char *>(cache.data) + size * offsetOf(cache, to.page, g, to.slot, d),
                  static_cast<char *>(tokens.data) + size * (offset + d * tokens.strides[3]),
                  size * run);
  });
}

template <typename Code>
void quantizeRows(const Append &append, std::span<float> row) {
  const flashrt_view &cache = append.cache, &scales = append.scales;
  forEachRow(append, [&](int64_t, int64_t, int64_t g, int64_t offset, Slot to) {
    const int32_t greatest = readRow(append.tokens, offset, row);
    const float scale = scales.data ? scaleFor<Code>(greatest) : append.givenScale(g);
    if (scales.data)
      static_cast<float *>(scales.data)[offsetOf(scales, to.page, g, to.slot)] = scale;
    uint8_t *codes = static_cast<uint8_t *>(cache.data) + offsetOf(cache, to.page, g, to.slot);
    forEachElement(append.width, cache.strides[3], [=, from = row.data()](int64_t d, int64_t at) {
      codes[at] = quantize<Code>(from[d], scale);
    });
  });
}

TableFault findNonFinite(const Append &append, std::span<float> row) {
  TableFault fault;
  forEachRow(append, [&](int64_t b, int64_t i, int64_t g, int64_t offset, Slot) {
    if (!fault && !isFinite(bitsAs<float>(readRow(append.tokens, offset, row))))
      fault = {TableFault::Rule::NotFinite, true, false, b, {i, g}};
  });
  return fault;
}

} // namespace

Status Backend::append(const Append &append) const {
  if (!append.quantizes()) {
    copyRows(append);
    return {};
  }
  std::vector<float> row(append.width);
  if (append.needsFiniteTokens())
    FLASHRT_TRY(describe(findNonFinite(append, row)));
  withCode(append.cache.dtype, [&]<typename Code>(Code) { quantizeRows<Code>(append, row); });
  return {};
}

Status Backend::movePadding(const Padding &padding) const {
  const int64_t last = padding.token_rank - 1, size = padding.tokenSize();
  const bool hasRuns =
      last >= 0 && padding.padded_strides[2 + last] == 1 && padding.packed_strides[1 + last] == 1;
  const int64_t run = hasRuns ? padding.token_sizes[last] : 1, bytes = run * padding.element_size;
  for (int64_t index = 0; index < padding.moveCount(); ++index) {
    const Padding::Move move = padding.move(index);
    for (int64_t element = 0; element < size; element += run) {
      const auto [from, to] = padding.locate(element);
      if (move.from)
        std::memcpy(move.to + to, move.from + from, bytes);
      else
        std::memset(move.to + to, 0, bytes);
    }
  }
  return {};
}

} // namespace flashrt
