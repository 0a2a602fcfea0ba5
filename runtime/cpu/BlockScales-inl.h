// The short tile's products take 8-bit rows as they are. Their scales multiply the scores and the
// weights instead.
#if defined(FLASHRT_CPU_BLOCK_SCALES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_BLOCK_SCALES_INL_H
#undef FLASHRT_CPU_BLOCK_SCALES_INL_H
#else
#define FLASHRT_CPU_BLOCK_SCALES_INL_H
#endif

#include "cpu/Runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// The scales of a block's keys, or of its values. Their pages are looked up once for all heads.
class BlockScales {
public:
  /// The keys in `newBlank` get a scale of zero.
  HWY_NOINLINE void locate(const SequenceOperands &operands, const flashrt_view &view, Range block,
                           KeyBits newBlank) {
    pieceCount = 0;
    if (!view.data)
      return;
    blank = newBlank;
    headStride = view.strides[1];
    keyStride = view.strides[2];
    int key = 0;
    operands.forEachRun(view, 0, block, [&](const char *first, int64_t count) {
      const Piece piece = pieces[pieceCount++] = {reinterpret_cast<const float *>(first), count};
      for (int start = roundUp(key, runKeys); start < key + count; start += runKeys)
        runStarts[start / runKeys] = piece.first + (start - key) * keyStride;
      key += int(count);
    });
  }

  bool exist() const { return pieceCount > 0; }

  HWY_INLINE void prefetchRun(int64_t g, int key) const {
    if (exist())
      prefetch<Cache::L1>(runStarts[unsigned(key) / runKeys] + g * headStride);
  }

  /// Multiplies rows that begin with the first of `keys`, which are counted from the block's first.
  template <bool OfKeys>
  HWY_NOINLINE void apply(int64_t g, Range keys, std::span<ScoreRow> rows) const {
    HWY_ALIGN ScoreRow room;
    read(g, room);
    const float *scales = room + keys.begin;
    for (int64_t key = 0; key < keys.size(); key += lanes) {
      Vector scale = load(scales + key);
      // A key with an infinite scale has products of both signs, whose sum is NaN.
      if (OfKeys)
        scale = hn::MulAdd(scale, splat(0), scale);
#pragma GCC unroll 1
      for (float *row : rows)
        store(hn::Mul(load(row + key), scale), row + key);
    }
  }

private:
  /// Evenly spaced scales of the first head.
  struct Piece {
    const float *first;
    int64_t count;
  };

  /// Copies a head's scales, and a vector of zeros after them.
  HWY_INLINE void read(int64_t g, float *to) const {
    float *next = to;
    for (const Piece piece : std::span(pieces, pieceCount)) {
      copyFloats(piece.first + g * headStride, keyStride, piece.count, next);
      next += piece.count;
    }
    store(splat(0), next);
    forEachBit(blank, [&](int key) { to[key] = 0; });
  }

  int pieceCount;
  int64_t headStride, keyStride;
  KeyBits blank;
  const float *runStarts[blockRuns];
  Piece pieces[blockKeys];
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_BLOCK_SCALES_INL_H
