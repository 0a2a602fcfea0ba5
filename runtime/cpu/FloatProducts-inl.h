// The short tile's products in f32, for a cache of any type. Lanes run along the width.
#if defined(FLASHRT_CPU_FLOAT_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_FLOAT_PRODUCTS_INL_H
#undef FLASHRT_CPU_FLOAT_PRODUCTS_INL_H
#else
#define FLASHRT_CPU_FLOAT_PRODUCTS_INL_H
#endif

#include "cpu/Runs-inl.h"

#include <bit>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// Calls `body(count, first)` for groups of rows that fit the registers.
template <typename Body>
HWY_INLINE void forEachRowGroup(Range rows, const Body &body) {
  int first = int(rows.begin);
  const auto take = [&]<int Count>() FLASHRT_INLINED {
    if constexpr (Count <= lanes)
      for (; first + Count <= rows.end; first += Count)
        body(std::integral_constant<int, Count>(), first);
  };
  take.template operator()<4>();
  take.template operator()<3>();
  take.template operator()<2>();
  take.template operator()<1>();
}

/// Each product takes a run, and prefetches `lines` as it goes.
template <typename Element>
struct FloatProducts {
  int rowWidth;
  bool isByToken; ///< As in RunOrder.
  const LineList &lines;

  /// Stores the scores of `rows` for the run's first `count` keys, from number `firstScore` on.
  HWY_INLINE void multiplyKeys(RunRows keys, int count, Range rows, const float *queries,
                               ScoreRow *scores, int firstScore) const {
    forEachRowGroup(rows, [&](auto size, int first) FLASHRT_INLINED {
      multiplyGroupByKeys<size>(keys, count, queries + first * rowWidth, scores + first,
                                firstScore);
    });
  }

  /// Adds the run's first `count` values to the sums of `rows`, whose weights for them begin at
  /// number `firstWeight`.
  HWY_INLINE void multiplyValues(RunRows values, int count, Range rows, const ScoreRow *weights,
                                 int firstWeight, float *sums) const {
    forEachRowGroup(rows, [&](auto size, int first) FLASHRT_INLINED {
      constexpr int vectors = has32Registers ? 4 : 2;
      size_t done = 0;
      for (int d = 0; d < rowWidth; d += vectors * lanes) {
        const RunRows columns{values.list, values.offset + d * int64_t{sizeof(Element)}};
        withConstant<vectors>((rowWidth - d) / lanes, [&](auto left) FLASHRT_INLINED {
          done = multiplyGroupByValues<size, left>(columns, count, weights + first, firstWeight,
                                                   sums + first * rowWidth + d, done);
        });
      }
      lines.finish(done);
    });
  }

private:
  /// The key to take at each turn, when a run of `count` is taken `Step` at a time. Seeing
  /// a long constant stride, the hardware would fetch on past the end of a page, which costs a
  /// fifth of the time on Zen 5. The order of a Gray code shows it none.
  template <int Step>
  HWY_INLINE auto orderFor(int count) const {
    const int mask = isByToken && count == runKeys ? -Step : 0;
    return [mask](int turn) { return turn ^ (turn >> 1 & mask); };
  }

  /// Takes as many keys at once as give one vector of scores, or three quarters of one.
  template <int Count>
  HWY_NOINLINE void multiplyGroupByKeys(RunRows keys, int count, const float *queries,
                                        ScoreRow *scores, int firstScore) const {
    const int width = rowWidth; // No store can alias a copy.
    constexpr int step = lanes / std::bit_ceil(unsigned(Count));
    const auto order = orderFor<step>(count);
    size_t done = 0;
    for (int turn = 0; turn < count; turn += step) {
      const int key = order(turn);
      Vector products[lanes];
      unrolled<lanes>([&](int index) { products[index] = splat(0); });
      for (int d = 0; d < width; d += lanes) {
        lines.advance<step * lanes * sizeof(Element)>(done);
        Vector elements[step];
        unrolled<step>([&](int k) { elements[k] = load(keys.row<Element>(key + k) + d); });
        unrolled<Count>([&](int row) {
          const Vector query = load(queries + row * width + d);
          unrolled<step>([&](int k) {
            products[row * step + k] = hn::MulAdd(query, elements[k], products[row * step + k]);
          });
        });
      }
      HWY_ALIGN float dots[lanes];
      store(sumEach(products), dots);
      unrolled<Count>(
          [&](int row) { std::copy_n(dots + row * step, step, scores[row] + firstScore + key); });
    }
    lines.finish(done);
  }

  /// Returns `done` plus the bytes that it read.
  template <int Count, int Vectors>
  HWY_NOINLINE size_t multiplyGroupByValues(RunRows values, int count, const ScoreRow *weights,
                                            int firstWeight, float *sums, size_t done) const {
    const int width = rowWidth; // No store can alias a copy.
    Vector tile[Count * Vectors];
    unrolled<Count * Vectors>([&](int index) { tile[index] = splat(0); });
    const auto order = orderFor<1>(count);
    for (int turn = 0; turn < count; ++turn) {
      const int key = order(turn);
      lines.advance<Vectors * lanes * sizeof(Element)>(done);
      unrolled<Vectors>([&](int v) {
        const Vector elements = load(values.row<Element>(key) + v * lanes);
        unrolled<Count>([&](int row) {
          Vector &sum = tile[row * Vectors + v];
          sum = hn::MulAdd(splat(weights[row][firstWeight + key]), elements, sum);
        });
      });
    }
    unrolled<Count * Vectors>([&](int index) {
      float *total = sums + index / Vectors * width + index % Vectors * lanes;
      store(hn::Add(load(total), tile[index]), total);
    });
    return done;
  }
};

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_FLOAT_PRODUCTS_INL_H
