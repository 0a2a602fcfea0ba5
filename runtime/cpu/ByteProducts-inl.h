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

#include "cpu/ByteVectors-inl.h"
#include "cpu/Runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

/// Each product takes a run of 16 keys, and their rows a line of 64 columns at a time.
class ByteProducts {
public:
  /// Decides which products it takes, and splits the tile's scaled queries if it needs them.
  HWY_NOINLINE void begin(const SequenceOperands &operands, const float *rows, int count,
                          bool hasDotProducts) {
    const bool anyF32 = operands.outputFormat.dtype == FLASHRT_F32 || operands.problem.lse.data;
    const auto leastFor = [&](RowFormat format) {
      const bool suits =
          format.dtype == FLASHRT_I8 && format.stride == 1 && format.width % lineBytes == 0;
      return hasDotProducts && suits ? (anyF32 ? 3 : 2) : mostLimbs + 1;
    };
    keyWidth = operands.keyFormat.width;
    valueWidth = operands.valueFormat.width;
    weightLimbs = leastFor(operands.valueFormat);
    const int least = queryLimbs = leastFor(operands.keyFormat);
    for (int row = 0; row < count && takesKeys(); ++row)
      queryLimbs = std::max(queryLimbs, limbsFor(rows + row * keyWidth, keyWidth, least));
    for (int row = 0; row < count && takesKeys(); ++row)
      setQuery(row, rows + row * keyWidth);
  }

  bool takesKeys() const { return queryLimbs <= mostLimbs; }
  bool takesValues() const { return weightLimbs <= mostLimbs; }

  /// Stores the scores of `rows` for a run of keys, from number `firstScore` on.
  HWY_INLINE void multiplyKeys(RunRows keys, Range rows, ScoreRow *scores, int firstScore,
                               const LineList &lines) const {
    for (; !rows.empty(); rows.begin += mostRows)
      withGroup(rows, queryLimbs, [&](auto count, auto limbs) FLASHRT_INLINED {
        multiplyGroupByKeys<count, limbs>(keys, int(rows.begin), scores, firstScore, lines);
      });
  }

  /// Splits a row's weights for a block into unsigned limbs, with a unit for each run.
  HWY_NOINLINE void setWeights(int row, const float *from) {
    constexpr hn::RebindToUnsigned<decltype(f32)> u32;
    Vector runs[blockRuns];
    unrolled<blockRuns>([&](int run) { runs[run] = load(from + run * runKeys); });

    // As unsigned integers, negative floats and NaN are the greatest.
    const auto greaterBits = [&](Vector a, Vector b) {
      return hn::BitCast(f32, hn::Max(hn::BitCast(u32, a), hn::BitCast(u32, b)));
    };
    const Vector halves = reduceEach<blockRuns>(runs, greaterBits);
    const Vector greatest =
        greaterBits(hn::ConcatEven(f32, halves, halves), hn::ConcatOdd(f32, halves, halves));
    const auto isEmpty = hn::Eq(hn::BitCast(i32, greatest), bits(0));
    const auto isInRange =
        hn::And(hn::Ge(greatest, splat(leastSize)), hn::Le(greatest, splat(1 / leastSize)));
    const Vector unit = hn::Mul(hn::Max(greatest, splat(leastSize)),
                                splat(1 / float(0xffff << 8 * (weightLimbs - 2))));

    Weights &own = weights[row];
    own.emptyRuns = isEmpty.raw;
    own.suitedRuns = isEmpty.raw | isInRange.raw;
    store(unit, own.units);
    HWY_ALIGN float greatests[lanes], inverses[lanes];
    store(greatest, greatests);
    store(hn::Div(splat(1), unit), inverses);
    asm("" : "+m"(greatests), "+m"(inverses)); // A broadcast from memory needs no shuffle.
    unrolled<blockRuns>([&](int run) {
      own.heaviest[run] = hn::Eq(runs[run], splat(greatests[run])).raw;
      const Vector whole = hn::Mul(runs[run], splat(inverses[run]));
      hn::Store(toLimbs(Bits{_mm512_cvtps_epi32(whole.raw)}), i32, own.limbs[run][0]);
    });
  }

  /// Adds the run of values from `firstKey` to the sums of `rows`. Returns the rows that it leaves
  /// to floats.
  HWY_INLINE Range multiplyValues(RunRows values, Range rows, int firstKey, float *sums,
                                  const LineList &lines) const {
    for (bool suits = true; suits && !rows.empty();)
      withGroup(rows, weightLimbs, [&](auto count, auto limbs) FLASHRT_INLINED {
        suits = multiplyGroupByValues<count, limbs>(values, int(rows.begin), firstKey, sums, lines);
        rows.begin += suits ? count : 0;
      });
    return rows;
  }

  /// `multiplyValues` keeps the columns of its sums in another order, which saves it a shuffle of
  /// each line of values. This turns either order into the other.
  HWY_NOINLINE void reorder(float *sums, Range rows) const {
    for (int64_t d = rows.begin * valueWidth; d < rows.end * valueWidth; d += lineBytes) {
      Bits line[4];
      unrolled<4>([&](int v) { line[v] = hn::BitCast(i32, load(sums + d + v * lanes)); });
      transposeQuarters(line);
      unrolled<4>([&](int v) { store(hn::BitCast(f32, line[v]), sums + d + v * lanes); });
    }
  }

private:
  static constexpr int mostLimbs = 3;
  static constexpr int mostRows = 4; ///< In one group.

  /// Within this factor of 1, neither a unit nor a sum times it leaves the normal floats.
  static constexpr float leastSize = 0x1p-100F;

  /// With a code this large in the heaviest row, the error measures half the conformance bound.
  static constexpr char leastCode = 16;

  static constexpr hn::Half<std::remove_const_t<decltype(f32)>> halfOfF32{};
  static constexpr auto signBits = int32_t(0x80808080);

  struct Query {
    float unit;
    Bits starts[mostLimbs]; ///< What makes up for the 128 that is added to the keys.
    Bits limbs[maxWidth / lineBytes][mostLimbs]; ///< A byte for each column.
  };

  struct alignas(64) Weights {
    int32_t limbs[blockRuns][4][4]; ///< For each four keys, a word with the bytes of each limb.
    float units[lanes];
    uint16_t heaviest[blockRuns];   ///< A bit for each key that has its run's greatest weight.
    unsigned emptyRuns, suitedRuns; ///< A bit for each run.
  };

  /// Calls `body(count, limbs)` for the first group of `rows`.
  template <typename Body>
  static HWY_INLINE void withGroup(Range rows, int limbCount, const Body &body) {
    withConstant<mostRows>(int(rows.size()), [&](auto count) FLASHRT_INLINED {
      if (limbCount == 2)
        body(count, std::integral_constant<int, 2>());
      else
        body(count, std::integral_constant<int, 3>());
    });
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

  /// Splits a scaled query into signed limbs.
  HWY_NOINLINE void setQuery(int row, const float *query) {
    const int width = keyWidth;
    Query &own = queries[row];
    own.unit = std::max(greatestOf(query, width), leastSize) / float(0x7f << 8 * (queryLimbs - 1));
    Bits sums[mostLimbs] = {};
    for (int d = 0; d < width; d += lineBytes) {
      Bits words[4];
      unrolled<4>([&](int v) {
        const Bits whole = hn::NearestInt(hn::Div(load(query + d + v * lanes), splat(own.unit)));
        // With 128 added to each, limbs from -128 to 127 are the bytes of the sum.
        words[v] = toLimbs(hn::Xor(hn::Add(whole, bits(0x808080)), bits(0x808080)));
      });
      transposeQuarters(words);
      transposeInQuarters(words);
      unrolled<mostLimbs>([&](int limb) {
        own.limbs[d / lineBytes][limb] = words[limb];
        addDots(sums[limb], bits(signBits), words[limb]);
      });
    }
    unrolled<mostLimbs>([&](int limb) {
      const Bits pairs = hn::Add(sums[limb], hn::Shuffle2301(sums[limb]));
      own.starts[limb] = hn::Neg(hn::Add(pairs, hn::Shuffle1032(pairs)));
    });
  }

  /// Takes `Count` rows from `first`.
  template <int Count, int Limbs>
  HWY_NOINLINE void multiplyGroupByKeys(RunRows keys, int first, ScoreRow *scores, int firstScore,
                                        const LineList &lines) const {
    size_t done = 0;
#pragma GCC unroll 1
    for (int key = 0; key < runKeys; key += 8) {
      Vector halves[Count];
      multiplyEightKeys<Count, Limbs>(keys.from(key), keyWidth, queries + first, lines, done,
                                      halves);
      unrolled<(Count + 1) / 2>([&](int pair) {
        const int row = 2 * pair;
        const Vector both = addQuarters(halves[row], halves[std::min(row + 1, Count - 1)]);
        const auto put = [&](int to, hn::Vec<decltype(halfOfF32)> products) {
          hn::StoreU(hn::Mul(products, hn::Set(halfOfF32, queries[to].unit)), halfOfF32,
                     scores[to] + firstScore + key);
        };
        put(first + row, hn::LowerHalf(halfOfF32, both));
        if (row + 1 < Count)
          put(first + row + 1, hn::UpperHalf(halfOfF32, both));
      });
    }
  }

  /// Takes `Count` rows from `first`. Does nothing, and returns false, if a weight is negative or
  /// no unit suits.
  template <int Count, int Limbs>
  HWY_NOINLINE bool multiplyGroupByValues(RunRows values, int first, int firstKey, float *sums,
                                          const LineList &lines) const {
    const int width = valueWidth;
    const Weights *own = weights + first;
    const size_t run = unsigned(firstKey) / runKeys;
    for (int row = 0; row < Count; ++row) {
      if (!(own[row].suitedRuns >> run & 1))
        return false;
      // Rounding errs in proportion to the greatest weight. If its value is near zero, as an
      // attention sink's is, the output consists of the other keys, and they need every bit.
      const Bits codes = loadLine(values, __builtin_ctz(own[row].heaviest[run]), 0);
      if (!_mm512_cmpge_epu8_mask(_mm512_abs_epi8(codes.raw), _mm512_set1_epi8(leastCode)) &&
          !(own[row].emptyRuns >> run & 1))
        return false;
    }

    size_t done = 0;
    for (int d = 0; d < width; d += lineBytes) {
      // Vector [n][v] gets keys 4 n to 4 n + 3, with a column in each lane.
      Bits quads[4][4];
      unrolled<16>([&](int key) { quads[key / 4][key % 4] = loadLine(values, key, d); });
      unrolled<4>([&](int n) { interleaveBytes(quads[n]); });

#pragma GCC unroll 4
      for (int row = 0; row < Count; ++row) {
        lines.advance<(16 + Count - 1) / Count * lineBytes>(done);
        addQuads<Limbs>(quads, own[row].limbs[run], splat(own[row].units[run]),
                        sums + (first + row) * width + d);
      }
    }
    return true;
  }

  /// A row's vector has the first four keys' products in two quarters, which are still to be added,
  /// and then the next four's. So keys are transposed only within quarters.
  template <int Count, int Limbs>
  static HWY_INLINE void multiplyEightKeys(RunRows keys, int width, const Query *own,
                                           const LineList &lines, size_t &done,
                                           Vector (&products)[Count]) {
    Bits sums[Count][2][Limbs];
    unrolled<Count * Limbs>([&](int index) {
      const int row = index / Limbs, limb = index % Limbs;
      sums[row][0][limb] = sums[row][1][limb] = own[row].starts[limb];
    });
    for (size_t d = 0; d < size_t(width); d += lineBytes) {
      lines.advance<8 * lineBytes>(done);
      // In each quarter, vector n gets word n of four keys, as unsigned bytes.
      Bits words[2][4];
      unrolled<8>([&](int key) {
        words[key / 4][key % 4] = hn::Xor(loadLine(keys, key, d), bits(signBits));
      });
      transposeInQuarters(words[0]);
      transposeInQuarters(words[1]);
#pragma GCC unroll 12
      for (int index = 0; index < Count * Limbs; ++index) {
        const int row = index / Limbs, limb = index % Limbs;
        Bits query = own[row].limbs[d / lineBytes][limb];
        asm volatile("" : "+v"(query.raw)); // One load serves all four words.
        const Bits spread[] = {hn::Broadcast<0>(query), hn::Broadcast<1>(query),
                               hn::Broadcast<2>(query), hn::Broadcast<3>(query)};
        unrolled<8>(
            [&](int n) { addDots(sums[row][n % 2][limb], words[n % 2][n / 2], spread[n / 2]); });
      }
    }
    unrolled<Count>([&](int row) {
      products[row] = addQuarters(joinLimbs(sums[row][0]), joinLimbs(sums[row][1]));
    });
  }

  /// Adds 64 columns of a run to one row's sums.
  template <int Limbs>
  static HWY_INLINE void addQuads(const Bits (&quads)[4][4], const int32_t (&limbs)[4][4],
                                  Vector unit, float *sums) {
    Bits dots[4][Limbs] = {};
    unrolled<4 * Limbs>([&](int index) {
      const int n = index / Limbs, limb = Limbs - 1 - index % Limbs;
      const Bits weight = bits(limbs[n][limb]);
      unrolled<4>([&](int v) { addDots(dots[v][limb], weight, quads[n][v]); });
    });
    unrolled<4>([&](int v) {
      store(hn::MulAdd(joinLimbs(dots[v]), unit, load(sums + v * lanes)), sums + v * lanes);
    });
  }

  static HWY_INLINE Bits loadLine(RunRows rows, int key, int64_t d) {
    int64_t offset = rows.offset + d;
    asm("" : "+r"(offset)); // So that all rows share the sum.
    return Bits{_mm512_loadu_si512(rows.list[key] + offset)};
  }

  /// The greatest size, or NaN.
  static HWY_INLINE float greatestOf(const float *row, int width) {
    Bits sizes = bits(0);
    for (int d = 0; d < width; d += lanes)
      sizes = hn::Max(sizes, hn::BitCast(i32, hn::Abs(load(row + d))));
    return hn::GetLane(hn::BitCast(f32, hn::MaxOfLanes(i32, sizes)));
  }

  int keyWidth, valueWidth;
  int queryLimbs, weightLimbs;
  Query queries[maxBundleRows];
  Weights weights[maxBundleRows];
};

#else

struct ByteProducts {
  static void begin(const auto &...) {}
  static bool takesKeys() { return false; }
  static bool takesValues() { return false; }
  static void multiplyKeys(const auto &...) {}
  static void setWeights(const auto &...) {}
  static Range multiplyValues(const auto &...) { return {}; }
  static void reorder(float *, Range) {}
};

#endif

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_BYTE_PRODUCTS_INL_H
