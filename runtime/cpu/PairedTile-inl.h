// The forward pass for many rows of bf16, by the dot products of AVX512-BF16. A lane holds a pair
// of elements where TallTile's holds one float, so each product takes half as many instructions:
//
//   scores   a pair is elements d and d + 1, which is how Q and K lie already
//   sums     a pair is keys j and j + 1, so V is interleaved and the weights are rounded to bf16
//
// Sums are f32. Highway has no target for these instructions, so two lines of assembly give them.
#if defined(FLASHRT_CPU_PAIRED_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_PAIRED_TILE_INL_H
#undef FLASHRT_CPU_PAIRED_TILE_INL_H
#else
#define FLASHRT_CPU_PAIRED_TILE_INL_H
#endif

#include "cpu/TallTile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

constexpr bool hasPairedTile = true;

struct Pairs {
  float scale; // Applied to the products, since bf16 cannot hold a scaled query.

  static HWY_INLINE Vector mulAdd(Vector a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }

  HWY_INLINE Vector toScore(Vector dot) const { return hn::Mul(dot, splat(scale)); }

  /// Rounds both to bf16, with `first` in the low half of each lane.
  static HWY_INLINE Vector of(Vector first, Vector second) {
    __m512i halves;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first.raw), "v"(second.raw));
    const Bits lane = hn::Iota(i32, 0);
    const Bits order = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, bits(lanes))));
    return hn::BitCast(f32, Bits{_mm512_permutexvar_epi16(order.raw, halves)});
  }
};

class PairedTile : public TallTile {
public:
  static bool takes(const Problem &problem) {
    return problem.key.dtype == FLASHRT_BF16 && problem.dropout == 0 &&
           problem.key_width % 8 == 0 && problem.query.strides[3] == 1 &&
           problem.key.strides[3] == 1 && problem.value.strides[3] == 1;
  }

  void begin(const SequenceOperands &newOperands, Rows newRows) {
    setRows(newOperands, newRows);
    clearSoftmax();
    pairs.scale = operands->scale();
    depth = operands->keyFormat.width / 2;
    paddedDepth = roundUp(depth, lanes);
    for (int first = 0; first < int(rows.size()); first += lanes) {
      for (float *to = square; const Row row : vectorOfRows(first)) {
        const char *from = operands->locate(operands->problem.query, row);
        for (int d = 0; d < depth; d += lanes, to += lanes)
          store(hn::MaskedLoad(hn::FirstN(f32, depth - d), f32,
                               reinterpret_cast<const float *>(from) + d),
                to);
      }
      toColumns(square, first, paddedDepth, queries);
      if (operands->problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY)
        measureQueries(first);
    }
  }

  void loadBlock(Range keys, Blanks newBlanks, Range next) {
    locateBlock(keys, newBlanks, next);
    blankBlock();
    const int width = operands->valueFormat.width;
    valueRows.mergePairs(valueWidth, [width](const char *first, const char *second, float *to) {
      for (int d = 0; d < width; d += lanes) {
        const auto shorts = [&](const char *row) {
          const auto *from = reinterpret_cast<const uint16_t *>(row) + d;
          return hn::PromoteTo(
              i32, hn::MaskedLoad(hn::FirstN(u16, std::min(width - d, lanes)), u16, from));
        };
        store(hn::BitCast(f32, hn::Or(shorts(first), hn::ShiftLeft<16>(shorts(second)))), to + d);
      }
    });
  }

  void score(int first, Range keys) {
    startStrip(first, keys);
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) {
      multiplyByKeys<vectors>(pairs, queries + first * paddedDepth, atStrip(keyRows), depth, scores,
                              lookahead);
    });
  }

  void accumulate() {
    // A strip that starts at the second key of a pair takes in the first, with a weight of zero.
    if ((strip.keys.begin - firstKey) % 2 == 1) {
      std::memmove(scores + stripRows, scores, strip.keyCount * stripRows * sizeof(float));
      std::fill_n(scores, stripRows, -INFINITY);
      startStrip(strip.first, {strip.keys.begin - 1, strip.keys.end});
    }
    const KeySpan values{valueRows, int(strip.keys.begin - firstKey) / 2, (strip.keyCount + 1) / 2};
    withConstant<stripVectors>(strip.vectors(), [&](auto vectors) {
      updateSoftmax<vectors>([this](int key, int row, Vector first, Vector second) {
        store(Pairs::of(first, second), scores + key / 2 * stripRows + row);
      });
      multiplyByWeights<vectors, Pairs>(scores, values, operands->valueFormat.width, takeDecays(),
                                        sums + strip.first * valueWidth, lookahead);
    });
  }

private:
  void measureQueries(int first) {
    const float *columns = columnsOf(queries, first, paddedDepth);
    Vector squares = splat(0);
    for (int d = 0; d < depth; ++d, columns += stripRows) {
      const Bits pair = hn::BitCast(i32, load(columns));
      for (const Bits element : {hn::ShiftLeft<16>(pair), hn::And(pair, bits(~0xffff))}) {
        const Vector scaled = pairs.toScore(hn::BitCast(f32, element));
        squares = hn::MulAdd(scaled, scaled, squares);
      }
    }
    store(hn::Sqrt(squares), queryNorms + first);
  }

  Pairs pairs;
  int depth, paddedDepth; // Of a row of Q or K, in pairs.
};

#else

constexpr bool hasPairedTile = false;

struct PairedTile : TallTile {
  static bool takes(const Problem &) { return false; }
};

#endif

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_PAIRED_TILE_INL_H
