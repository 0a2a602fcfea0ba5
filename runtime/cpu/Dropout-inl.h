// The draws of flashrt/dropout.h, with a row in each lane.
#if defined(FLASHRT_CPU_DROPOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_DROPOUT_INL_H
#undef FLASHRT_CPU_DROPOUT_INL_H
#else
#define FLASHRT_CPU_DROPOUT_INL_H
#endif

#include "cpu/Elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

constexpr hn::RebindToUnsigned<decltype(f32)> u32;
using Words = hn::Vec<decltype(u32)>;

HWY_INLINE Words constant(uint32_t value) { return hn::Set(u32, value); }

/// Both halves of each lane's 64-bit product.
HWY_INLINE void multiplyWide(Words words, uint32_t factor, Words &high, Words &low) {
#if HWY_TARGET == HWY_SCALAR
  high = constant(uint32_t(uint64_t{hn::GetLane(words)} * factor >> 32));
#else
  constexpr hn::Repartition<uint64_t, decltype(u32)> u64;
  const Words shifted = hn::BitCast(u32, hn::ShiftRight<32>(hn::BitCast(u64, words)));
  const auto even = hn::MulEven(words, constant(factor)),
             odd = hn::MulEven(shifted, constant(factor));
  high = hn::OddEven(hn::BitCast(u32, odd), hn::BitCast(u32, hn::ShiftRight<32>(even)));
#endif
  low = hn::Mul(words, constant(factor));
}

/// Dropout is drawn for aligned runs of this many keys, which share no block with other keys.
constexpr int drawnKeys = 16;

/// Stores for each row a bit for each key of the run from `first`, set if dropout keeps it.
template <int Count>
HWY_INLINE void drawKeptKeys(Dropout dropout, uint32_t b, const uint32_t *heads,
                             const uint32_t *positions, uint32_t first, int32_t *kept) {
  constexpr int vectors = Count / lanes;
  const Bits threshold = bits(int32_t(dropout.threshold));
  std::fill_n(kept, Count, 0);
  for (uint32_t pair = 0; pair < drawnKeys / 2; pair += 2) {
    Words block[vectors][4];
    unrolled<vectors>([&](int v) {
      block[v][0] = constant(first + pair);
      block[v][1] =
          hn::AndNot(constant(Dropout::sharedQueryBits), hn::Load(u32, positions + v * lanes));
      block[v][2] = hn::Load(u32, heads + v * lanes);
      block[v][3] = constant(b);
    });
    unrolled<philox::rounds>([&](uint32_t round) {
      const Words k0 = constant(dropout.key.k0 + round * philox::keyStep0);
      const Words k1 = constant(dropout.key.k1 + round * philox::keyStep1);
      unrolled<vectors>([&](int v) {
        Words *words = block[v], high0, low0, high1, low1;
        multiplyWide(words[0], philox::multiplier0, high0, low0);
        multiplyWide(words[2], philox::multiplier1, high1, low1);
        words[0] = hn::Xor(high1, hn::Xor(words[1], k0));
        words[1] = low1;
        words[2] = hn::Xor(high0, hn::Xor(words[3], k1));
        words[3] = low0;
      });
    });
    unrolled<vectors>([&](int v) {
      const auto later =
          hn::TestBit(hn::Load(u32, positions + v * lanes), constant(Dropout::sharedQueryBits));
      Bits set = hn::Load(i32, kept + v * lanes);
      unrolled<4>([&](int index) {
        const Words word = hn::IfThenElse(later, block[v][2 + index / 2], block[v][index / 2]);
        const Words draw =
            index % 2 == 1 ? hn::ShiftRight<16>(word) : hn::And(word, constant(0xffff));
        const Bits flag = bits(1 << (pair + index / 2 * 8 + index % 2));
        set = hn::Or(set, hn::IfThenZeroElse(hn::Lt(hn::BitCast(i32, draw), threshold), flag));
      });
      hn::Store(set, i32, kept + v * lanes);
    });
  }
}

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_DROPOUT_INL_H
