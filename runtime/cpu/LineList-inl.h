// Prefetching for the short tile. The products read a run of keys column by column, but memory is
// fastest when asked for its lines in order, at an even pace, and only a little ahead. On Zen 5
// that reaches the rate of a plain sum; asking in the products' order gave 0.55 of it.
#if defined(FLASHRT_CPU_LINE_LIST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_LINE_LIST_INL_H
#undef FLASHRT_CPU_LINE_LIST_INL_H
#else
#define FLASHRT_CPU_LINE_LIST_INL_H
#endif

#include "cpu/KeyRows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// The cache lines of a later run of keys.
class LineList {
public:
  static constexpr int rows = KeyRows::overhang;

  /// `rowAt(index)` says where each row lies.
  template <typename RowAt>
  HWY_INLINE void fill(int rowBytes, const RowAt &rowAt) {
    const auto addressOf = [&](int row) { return reinterpret_cast<uint64_t>(rowAt(row)); };
    start = addressOf(0);
    isOnePiece = addressOf(rows - 1) == start + (rows - 1) * rowBytes;
    count = rows * rowBytes / lineBytes;
    if (isOnePiece)
      return;
    const int perRow = (rowBytes + lineBytes - 1) / lineBytes;
    const auto offsets = hn::ShiftLeft<__builtin_ctz(lineBytes)>(hn::Iota(u64, 0));
    count = rows * perRow;
    for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 1
      for (int line = 0; line < perRow; line += atOnce)
        hn::StoreU(hn::Add(hn::Set(u64, addressOf(row) + line * lineBytes), offsets), u64,
                   lines + row * perRow + line);
    }
  }

  /// Keeps pace with a product that has read `done` bytes of its own run, and now reads `Bytes`.
  template <int Bytes>
  HWY_INLINE void advance(size_t &done) const {
    constexpr int due = (Bytes + lineBytes - 1) / lineBytes;
    if (isOnePiece)
      unrolled<due>([&](int line) { fetch(start + done + line * lineBytes); });
    else
      unrolled<due>([&](int line) { fetch(lines[done / lineBytes + line]); });
    done += Bytes;
  }

  /// Asks for the lines that a product of `done` bytes has left.
  HWY_INLINE void finish(size_t done) const {
#pragma GCC unroll 1
    for (done = done / lineBytes * lineBytes; done < size_t(count) * lineBytes;)
      advance<lineBytes>(done);
  }

private:
  static constexpr hn::ScalableTag<uint64_t> u64{};
  static constexpr int atOnce = int(hn::MaxLanes(u64));

  static HWY_INLINE void fetch(uint64_t line) {
    prefetch<Cache::L1>(reinterpret_cast<const void *>(line));
  }

  int count;
  bool isOnePiece; // If so, the lines follow each other from `start`, and are not listed.
  uint64_t start;
  uint64_t lines[rows * maxWidth / lineFloats + atOnce] = {}; // Any may be fetched, to no harm.
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_LINE_LIST_INL_H
