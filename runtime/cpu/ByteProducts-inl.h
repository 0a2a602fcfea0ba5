// The short tile's products with an i8 cache, on AVX512-VNNI. In f32 they would take longer than
// reading the cache does.
//
// One instruction adds four products of bytes to each lane, so the cache needs no widening. The
// other factor is rounded to an integer, in units that suit its greatest element, and multiplied
// one byte, or limb, at a time. Sums of integers are exact. Three limbs serve an output in f32, and
// two one of 16 bits.
#if defined(FLASHRT_CPU_BYTE_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_BYTE_PRODUCTS_INL_H
#undef FLASHRT_CPU_BYTE_PRODUCTS_INL_H
#else
#define FLASHRT_CPU_BYTE_PRODUCTS_INL_H
#endif

#include "cpu/LineList-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// One row's scores or weights for a block, with room for a vector past the last.
using ScoreRow = float[blockKeys + lanes];

constexpr int mostLimbs = 3;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

/// Each product takes a run of 16 keys, and their rows 64 columns at a time.
class ByteProducts {
public:
  static constexpr int mostRows = 4; ///< In one product.

  static bool takes(RowFormat format) {
    return format.dtype == FLASHRT_I8 && format.stride == 1 && format.width % lineBytes == 0;
  }

  /// How many limbs a scaled query needs, where one of even sizes would need `least`. One far
  /// greater element would leave the others too few bits. More than `mostLimbs` means floats.
  static HWY_NOINLINE int limbsFor(const float *query, int width, int least) {
    const float greatest = greatestOf(query, width);
    if (!(greatest == 0 || (greatest > leastSize && greatest < 1 / leastSize)))
      return mostLimbs + 1;
    int limbs = least;
    for (float small = greatest / 16; limbs <= mostLimbs; ++limbs, small /= 256) {
      size_t smaller = 0;
      for (int d = 0; d < width; d += lanes)
        smaller += hn::CountTrue(f32, hn::Lt(hn::Abs(load(query + d)), splat(small)));
      if (smaller <= size_t(width / 2))
        break;
    }
    return limbs;
  }

  /// Splits it into signed limbs.
  HWY_NOINLINE void setQuery(int row, const float *query, int width, int limbCount) {
    Query &own = queries[row];
    own.unit = std::max(greatestOf(query, width), leastSize) / float(0x7f << 8 * (limbCount - 1));
    Bits sums = bits(0);
    for (int d = 0; d < width; d += lanes) {
      const Bits whole = hn::NearestInt(hn::Div(load(query + d), splat(own.unit)));
      // With 128 added to each, limbs from -128 to 127 are the bytes of the sum.
      const Bits limbs = toLimbs(hn::Xor(hn::Add(whole, bits(0x808080)), bits(0x808080)));
      hn::Store(limbs, i32, own.limbs + d);
      addDots(sums, bits(signBits), limbs);
    }
    sums = hn::Add(sums, Bits{_mm512_shuffle_i32x4(sums.raw, sums.raw, 0x4e)});
    sums = hn::Add(sums, Bits{_mm512_shuffle_i32x4(sums.raw, sums.raw, 0xb1)});
    _mm_storeu_si128(reinterpret_cast<__m128i *>(own.starts),
                     _mm512_castsi512_si128(hn::Neg(sums).raw));
  }

  /// Stores the run's 16 scores, from number `firstScore` on, for `Count` rows from `first`.
  template <int Count, int Limbs>
  HWY_NOINLINE void multiplyKeys(const KeyRows &keys, int width, int first, ScoreRow *scores,
                                 int firstScore, const LineList &lines) const {
    const Query *own = queries + first;
    Bits sums[Count][Limbs];
    unrolled<Count * Limbs>([&](int index) {
      sums[index / Limbs][index % Limbs] = bits(own[index / Limbs].starts[index % Limbs]);
    });
    size_t done = 0;
    for (int d = 0; d < width; d += lineBytes) {
      // Vector n gets columns 4 n to 4 n + 3, with a key in each lane, as unsigned bytes.
      Bits columns[16];
      unrolled<16>(
          [&](int key) { columns[key] = hn::Xor(loadLine(keys, key, d), bits(signBits)); });
      transposeWords(columns);
      unrolled<16>([&](int n) {
        if (n % 4 == 0)
          lines.advance<4 * lineBytes>(done);
        unrolled<Count * Limbs>([&](int index) {
          const int row = index / Limbs, limb = index % Limbs;
          addDots(sums[row][limb], columns[n], own[row].limbs[d + 4 * n + limb]);
        });
      });
    }
    unrolled<Count>([&](int row) {
      store(hn::Mul(join(sums[row]), splat(own[row].unit)), scores[first + row] + firstScore);
    });
  }

  /// Adds the run's first `count` values to the sums of `Count` rows, whose weights for them begin
  /// at number `first`. Does nothing, and returns false, if a weight is negative or no unit suits.
  template <int Count, int Limbs>
  static HWY_NOINLINE bool multiplyValues(const KeyRows &values, int width, const ScoreRow *weights,
                                          int first, int count, float *sums,
                                          const LineList &lines) {
    constexpr hn::RebindToUnsigned<decltype(f32)> u32;
    constexpr float most = 0xffff << (8 * Limbs - 16);
    HWY_ALIGN int32_t limbs[Count][4][4];
    float units[Count];
    auto unsuited = hn::FirstN(u32, 0);
    bool isFaint = false;
    unrolled<Count>([&](int row) {
      const Vector own = hn::MaskedLoad(hn::FirstN(f32, count), f32, weights[row] + first);
      // As unsigned integers, negative floats and NaN are the greatest.
      const auto greatest = hn::MaxOfLanes(u32, hn::BitCast(u32, own));
      const auto least = hn::BitCast(u32, splat(leastSize));
      unsuited = hn::Or(unsuited, hn::Gt(greatest, hn::BitCast(u32, splat(1 / leastSize))));
      unsuited =
          hn::Or(unsuited, hn::And(hn::Ne(greatest, hn::Zero(u32)), hn::Lt(greatest, least)));
      // Rounding errs in proportion to the greatest weight. If its value is near zero, as an
      // attention sink's is, the output consists of the other keys, and they need every bit.
      const auto heaviest = hn::Eq(hn::BitCast(u32, own), greatest);
      const Bits codes = loadLine(values, __builtin_ctz(heaviest.raw), 0);
      isFaint |= hn::GetLane(greatest) != 0 &&
                 !_mm512_cmpge_epu8_mask(_mm512_abs_epi8(codes.raw), _mm512_set1_epi8(leastCode));
      const Vector unit = hn::Mul(hn::BitCast(f32, hn::Max(greatest, least)), splat(1 / most));
      units[row] = hn::GetLane(unit);
      hn::Store(toLimbs(Bits{_mm512_cvtps_epi32(hn::Div(own, unit).raw)}), i32, limbs[row][0]);
    });
    if (isFaint || !hn::AllFalse(u32, unsuited))
      return false;

    size_t done = 0;
    for (int d = 0; d < width; d += lineBytes) {
      // Vector [n][v] gets keys 4 n to 4 n + 3, with one of the columns from 16 v on in each lane.
      Bits quads[4][4];
      unrolled<16>([&](int key) { quads[key / 4][key % 4] = loadLine(values, key, d); });
      unrolled<4>([&](int n) { interleaveBytes(quads[n]); });

      for (int row = 0; row < Count; ++row) {
        Bits dots[4][Limbs];
        unrolled<4 * Limbs>([&](int index) { dots[index % 4][index / 4] = bits(0); });
        lines.advance<(16 + Count - 1) / Count * lineBytes>(done);
        unrolled<4 * Limbs>([&](int index) {
          const int n = index / Limbs, limb = index % Limbs;
          const Bits weight = bits(limbs[row][n][limb]);
          unrolled<4>([&](int v) { addDots(dots[v][limb], weight, quads[n][v]); });
        });
        unrolled<4>([&](int v) {
          // The two highest limbs of 16 keys fit one integer.
          Vector total = toFloat(hn::Add(hn::ShiftLeft<8>(dots[v][Limbs - 1]), dots[v][Limbs - 2]));
          if constexpr (Limbs == 3)
            total = hn::MulAdd(total, splat(256), toFloat(dots[v][0]));
          float *sum = sums + row * width + d + v * lanes;
          store(hn::MulAdd(total, splat(units[row]), load(sum)), sum);
        });
      }
    }
    return true;
  }

private:
  /// Within this factor of 1, neither a unit nor a sum times it leaves the normal floats.
  static constexpr float leastSize = 0x1p-100F;

  /// With a code this large in the heaviest row, the error measures half the conformance bound.
  static constexpr char leastCode = 16;

  static constexpr auto signBits = int32_t(0x80808080);

  struct alignas(64) Query {
    int32_t limbs[maxWidth]; ///< For each four elements, a word with the bytes of each limb.
    int32_t starts[4]; ///< For each limb, what makes up for the 128 that is added to the keys.
    float unit;
  };

  /// sums += the products of the lane's four unsigned bytes in `a` and its four signed ones in `b`.
  static HWY_INLINE void addDots(Bits &sums, Bits a, Bits b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  }
  static HWY_INLINE void addDots(Bits &sums, Bits a, const int32_t &b) {
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "m"(b));
  }

  /// The greatest size, or NaN.
  static HWY_INLINE float greatestOf(const float *row, int width) {
    Bits sizes = bits(0);
    for (int d = 0; d < width; d += lanes)
      sizes = hn::Max(sizes, hn::BitCast(i32, hn::Abs(load(row + d))));
    return hn::GetLane(hn::BitCast(f32, hn::MaxOfLanes(i32, sizes)));
  }

  static HWY_INLINE Vector toFloat(Bits whole) { return hn::ConvertTo(f32, whole); }

  template <int Limbs>
  static HWY_INLINE Vector join(const Bits (&limbs)[Limbs]) {
    Vector total = toFloat(limbs[Limbs - 1]);
    unrolled<Limbs - 1>(
        [&](int n) { total = hn::MulAdd(total, splat(256), toFloat(limbs[Limbs - 2 - n])); });
    return total;
  }

  static HWY_INLINE Bits loadLine(const KeyRows &rows, int key, int d) {
    return Bits{_mm512_loadu_si512(rows.row<int8_t>(key) + d)};
  }

  /// In each four lanes, lane n gets byte n of all four.
  static HWY_INLINE Bits toLimbs(Bits words) {
    return Bits{_mm512_shuffle_epi8(
        words.raw, _mm512_set4_epi32(0x0f0b0703, 0x0e0a0602, 0x0d090501, 0x0c080400))};
  }

  /// Transposes 16 x 16 lanes: first within each quarter of a vector, and then the quarters.
  static HWY_INLINE void transposeWords(Bits (&rows)[16]) {
    const auto inFours = [&](int step, int across, auto first, auto second, auto third,
                             auto fourth) {
      unrolled<4>([&](int group) {
        const auto at = [&](int n) -> auto & { return rows[group * across + n * step].raw; };
        const __m512i a = first(at(0), at(1)), b = second(at(0), at(1));
        const __m512i c = first(at(2), at(3)), d = second(at(2), at(3));
        at(0) = third(a, c), at(1) = fourth(a, c), at(2) = third(b, d), at(3) = fourth(b, d);
      });
    };
    inFours(
        1, 4, [](__m512i a, __m512i b) { return _mm512_unpacklo_epi32(a, b); },
        [](__m512i a, __m512i b) { return _mm512_unpackhi_epi32(a, b); },
        [](__m512i a, __m512i b) { return _mm512_unpacklo_epi64(a, b); },
        [](__m512i a, __m512i b) { return _mm512_unpackhi_epi64(a, b); });
    inFours(
        4, 1, [](__m512i a, __m512i b) { return _mm512_shuffle_i32x4(a, b, 0x44); },
        [](__m512i a, __m512i b) { return _mm512_shuffle_i32x4(a, b, 0xee); },
        [](__m512i a, __m512i b) { return _mm512_shuffle_i32x4(a, b, 0x88); },
        [](__m512i a, __m512i b) { return _mm512_shuffle_i32x4(a, b, 0xdd); });
  }

  /// Lane l of vector v gets byte 16 v + l of each of the four. Unpacking keeps within the quarters
  /// of a vector, so each row's words are first dealt among those.
  static HWY_INLINE void interleaveBytes(Bits (&rows)[4]) {
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i dealt[4];
    unrolled<4>([&](int n) { dealt[n] = _mm512_permutexvar_epi32(order, rows[n].raw); });
    const __m512i a = _mm512_unpacklo_epi8(dealt[0], dealt[1]),
                  b = _mm512_unpackhi_epi8(dealt[0], dealt[1]);
    const __m512i c = _mm512_unpacklo_epi8(dealt[2], dealt[3]),
                  d = _mm512_unpackhi_epi8(dealt[2], dealt[3]);
    rows[0].raw = _mm512_unpacklo_epi16(a, c);
    rows[1].raw = _mm512_unpackhi_epi16(a, c);
    rows[2].raw = _mm512_unpacklo_epi16(b, d);
    rows[3].raw = _mm512_unpackhi_epi16(b, d);
  }

  Query queries[maxBundleRows];
};

#else

struct ByteProducts {
  static constexpr int mostRows = 1;
  static bool takes(RowFormat) { return false; }
  static int limbsFor(auto...) { return mostLimbs + 1; }
  static void setQuery(auto...) {}
  template <int Count, int Limbs>
  static void multiplyKeys(const auto &...) {}
  template <int Count, int Limbs>
  static bool multiplyValues(const auto &...) {
    return false;
  }
};

#endif

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_BYTE_PRODUCTS_INL_H
