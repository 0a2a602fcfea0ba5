// The one place where the products' keys and values are read. A product is given a list of
// addresses, so no product knows of strides, pages or padding.
#if defined(FLASHRT_CPU_KEY_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_KEY_ROWS_INL_H
#undef FLASHRT_CPU_KEY_ROWS_INL_H
#else
#define FLASHRT_CPU_KEY_ROWS_INL_H
#endif

#include "cpu/Visibility-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

class KeyRows {
public:
  /// A product may run past the last key by this many. What it computes there is never used.
  static constexpr int overhang = 16;

  /// Points at the rows where they lie.
  void locate(const SequenceOperands &operands, const flashrt_view &view, int64_t g, Range keys) {
    count = int(keys.size());
    operands.locate(view, g, keys, addresses);
    std::fill_n(addresses + count, overhang, addresses[count - 1]);
  }

  /// Points `offset` bytes past each of a list's first rows. The list has `overhang` entries at
  /// least, all of them rows.
  HWY_INLINE void locate(const char *const *rows, int newCount, int64_t offset) {
    count = newCount;
    unrolled<overhang>([&](int key) { addresses[key] = rows[key] + offset; });
  }

  /// Points where another list does.
  void follow(const KeyRows &other) {
    count = other.count;
    std::copy_n(other.addresses, count + overhang, addresses);
  }

  /// Points at a copy of them in f32, at their padded width, times their `scales` if they have any.
  void widen(RowFormat format, const float *scales = nullptr) {
    const int pitch = pitchFor(format.paddedWidth());
    readRows(format, addresses, count, copy, pitch, 1, scales);
    pointAtCopy(count, pitch);
  }

  /// Points at a copy with half as many rows, each of which `merge(first, second, to)` makes from
  /// two. A last row by itself is merged with zeros.
  template <typename Merge>
  HWY_INLINE void mergePairs(int width, const Merge &merge) {
    const int pitch = pitchFor(width), pairs = (count + 1) / 2;
    addresses[count] = reinterpret_cast<const char *>(zeroRow);
    for (int pair = 0; pair < pairs; ++pair)
      merge(addresses[2 * pair], addresses[2 * pair + 1], copy + pair * pitch);
    pointAtCopy(pairs, pitch);
  }

  /// Has these keys read as zeros.
  void blank(KeyBits keys) {
    forEachBit(keys, [&](int key) { addresses[key] = reinterpret_cast<const char *>(zeroRow); });
  }

  template <typename Element = float>
  const Element *row(int key) const {
    return reinterpret_cast<const Element *>(addresses[key]);
  }

  const char *const *list() const { return addresses; }

private:
  /// An odd number of lines spreads a column over all sets of the cache.
  static int pitchFor(int width) { return roundUp(width, lineFloats) | lineFloats; }

  void pointAtCopy(int rows, int pitch) {
    count = rows;
    for (int key = 0; key < count; ++key)
      addresses[key] = reinterpret_cast<const char *>(copy + key * pitch);
    std::fill_n(addresses + count, overhang, addresses[0]);
  }

  int count;
  const char *addresses[blockKeys + overhang];
  alignas(64) float copy[blockKeys * (maxWidth + lineFloats)];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_KEY_ROWS_INL_H
