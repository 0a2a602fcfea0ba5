// Where the calls of flashrt/tokens.h take each token from and put it, and the rules that their
// tables must keep. Device code may use all of this header.
#ifndef FLASHRT_COMMON_TOKENS_H
#define FLASHRT_COMMON_TOKENS_H

#include "common/TableFault.h"
#include "flashrt/tokens.h"

namespace flashrt {

/// A page of the pool, and a slot of that.
struct Slot {
  int64_t page, slot;
};

/// A validated flashrt_cache_append().
struct Append : flashrt_append_params {
  FLASHRT_HOST_DEVICE bool quantizes() const { return tokens.dtype != cache.dtype; }

  /// Whether the cache has no way to say that an element is not finite.
  FLASHRT_HOST_DEVICE bool needsFiniteTokens() const {
    return quantizes() && cache.dtype == FLASHRT_I8 && !scales.data;
  }

  FLASHRT_HOST_DEVICE float givenScale(int64_t g) const {
    return scale.data ? static_cast<const float *>(scale.data)[offsetOf(scale, g)] : 1;
  }

  /// The first fault of sequence b, leaving its page ids aside.
  FLASHRT_HOST_DEVICE TableFault lengthFault(int64_t b) const {
    using Rule = TableFault::Rule;
    const int64_t begin = starts.data ? loadIndex(starts, b) : 0;
    const int64_t end = starts.data ? loadIndex(starts, b + 1) : token_count;
    if (begin < 0 || end < begin || end > token_count)
      return {Rule::NewTokens, true, false, b, {begin, end, token_count}};
    const int64_t length = loadIndex(lengths, b);
    if (length < end - begin)
      return {Rule::ShortLength, true, false, b, {end - begin, length}};
    if (length > table_width * page_size)
      return {Rule::LongLength, true, false, b, {length, table_width * page_size}};
    return {};
  }

  /// Where the new tokens of a sequence with no lengthFault() lie.
  FLASHRT_HOST_DEVICE Tokens newTokens(int64_t b) const {
    if (!starts.data)
      return {b, 0, token_count};
    return {0, loadIndex(starts, b), loadIndex(starts, b + 1) - loadIndex(starts, b)};
  }

  /// Finds where new token i of such a sequence goes, unless the page is not in the pool.
  FLASHRT_HOST_DEVICE TableFault findSlot(int64_t b, int64_t i, Slot &found) const {
    const int64_t j = loadIndex(lengths, b) - newTokens(b).count + i, index = j / page_size;
    found = {loadIndex(page_table, b, index), j - index * page_size};
    if (found.page >= 0 && found.page < page_count)
      return {};
    return {TableFault::Rule::PageId, true, false, b, {index, found.page, page_count}};
  }
};

/// A validated flashrt_pad() or flashrt_unpad(), which write each token of their result once.
struct Padding : flashrt_padding_params {
  bool pads;

  struct Move {
    const char *from; ///< Null for padding, and after a fault.
    char *to;
    TableFault fault;
  };

  FLASHRT_HOST_DEVICE int64_t moveCount() const { return pads ? batch * length : token_count; }

  FLASHRT_HOST_DEVICE Move move(int64_t index) const {
    using Rule = TableFault::Rule;
    if (pads) {
      const int64_t b = index / length, s = index % length, t = loadIndex(table, b, s);
      if (t >= token_count)
        return {nullptr, inPadded(b, s), {Rule::SlotOutside, false, false, b, {s, t, token_count}}};
      return {t < 0 ? nullptr : inPacked(t), inPadded(b, s), {}};
    }
    const int64_t b = loadIndex(table, index, 0), s = loadIndex(table, index, 1);
    if (b < 0 || b >= batch || s < 0 || s >= length)
      return {nullptr, inPacked(index), {Rule::TokenOutside, false, false, b, {s, batch, length}}};
    return {inPadded(b, s), inPacked(index), {}};
  }

  FLASHRT_HOST_DEVICE int64_t tokenSize() const {
    int64_t size = 1;
    for (int axis = 0; axis < token_rank; ++axis)
      size *= token_sizes[axis];
    return size;
  }

  /// How many bytes past a Move's addresses a token's element lies, counted in row-major order.
  struct Distances {
    int64_t from, to;
  };

  FLASHRT_HOST_DEVICE Distances locate(int64_t element) const {
    int64_t ofPadded = 0, ofPacked = 0;
    for (int axis = int(token_rank) - 1; axis >= 0; --axis) {
      const int64_t index = axis > 0 ? element % token_sizes[axis] : element;
      element = axis > 0 ? element / token_sizes[axis] : 0;
      ofPadded += index * padded_strides[2 + axis] * element_size;
      ofPacked += index * packed_strides[1 + axis] * element_size;
    }
    return pads ? Distances{ofPacked, ofPadded} : Distances{ofPadded, ofPacked};
  }

private:
  FLASHRT_HOST_DEVICE char *inPadded(int64_t b, int64_t s) const {
    return static_cast<char *>(padded) +
           (b * padded_strides[0] + s * padded_strides[1]) * element_size;
  }
  FLASHRT_HOST_DEVICE char *inPacked(int64_t t) const {
    return static_cast<char *>(packed) + t * packed_strides[0] * element_size;
  }
};

} // namespace flashrt

#endif // FLASHRT_COMMON_TOKENS_H
