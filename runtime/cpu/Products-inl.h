// The tall tile's two products. Vectors of rows multiply single elements of K or V, which are
// broadcast from wherever their rows lie.
#if defined(FLASHRT_CPU_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHRT_CPU_PRODUCTS_INL_H
#undef FLASHRT_CPU_PRODUCTS_INL_H
#else
#define FLASHRT_CPU_PRODUCTS_INL_H
#endif

#include "cpu/KeyRows-inl.h"
#include "cpu/Lookahead-inl.h"

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace flashrt::cpu::HWY_NAMESPACE {

/// A register tile is up to `stripVectors` vectors of rows by `tileColumns` keys or elements of V.
/// On Zen 5, 2 x 8 is as fast as 3 x 8 and wastes less along a causal diagonal.
constexpr int stripVectors = lanes == 16 ? 2 : 3;
constexpr int tileColumns = lanes == 16 ? 8 : 4;

/// One vector of rows needs eight columns to keep the multipliers busy.
constexpr int columnsFor(int vectors) { return vectors == 1 && lanes >= 8 ? 8 : tileColumns; }
constexpr int mostColumns = columnsFor(1);

/// The arithmetic of lanes that hold one f32 each.
struct Singles {
  static HWY_INLINE Vector mulAdd(Vector a, Vector b, Vector sum) { return hn::MulAdd(a, b, sum); }
  static HWY_INLINE Vector toScore(Vector dot) { return dot; } // The queries are scaled.
};

template <int Vectors, int Columns = tileColumns, typename Arithmetic = Singles>
struct RegisterTile {
  Vector sums[Columns][Vectors];

  HWY_INLINE RegisterTile() {
    forEach([](Vector &sum, int, int) { sum = splat(0); });
  }

  /// Calls `body(sum, column, row)`, with the first row of each vector.
  template <typename Body>
  HWY_INLINE void forEach(const Body &body) {
    unrolled<Columns>([&](int column) {
      unrolled<Vectors>([&](int vector) { body(sums[column][vector], column, vector * lanes); });
    });
  }

  /// `addressOf(column)` says where each column's factor lies.
  template <typename Address>
  HWY_INLINE void addOuterProduct(const float *rows, const Address &addressOf) {
    Vector loaded[Vectors];
    unrolled<Vectors>([&](int vector) { loaded[vector] = load(rows + vector * lanes); });
    unrolled<Columns>([&](int column) {
      float element; // Copied as bytes, since it may be two of bf16.
      std::memcpy(&element, addressOf(column), sizeof element);
      const Vector factor = splat(element);
      unrolled<Vectors>([&](int vector) {
        sums[column][vector] = Arithmetic::mulAdd(loaded[vector], factor, sums[column][vector]);
        keepInOrder(sums[column][vector]);
      });
    });
  }

  HWY_INLINE void addOuterProduct(const float *rows, const float *columns, int columnPitch) {
    addOuterProduct(rows, [&](int column) { return columns + column * columnPitch; });
  }
};

/// Some keys of a block.
struct KeySpan {
  const KeyRows &rows;
  int first, count;
};

/// dots[key][row] = the sum over d of columns[d][row] * keys[key][d], for one strip. `depth` is a
/// multiple of four.
template <int Vectors, typename Arithmetic>
HWY_NOINLINE void multiplyByKeys(Arithmetic arithmetic, const float *columns, KeySpan keys,
                                 size_t depth, float *dots, Lookahead &lookahead) {
  constexpr int pitch = stripVectors * lanes, step = columnsFor(Vectors);
  for (int key = 0; key < keys.count; key += step) {
    lookahead.advance();
    RegisterTile<Vectors, step, Arithmetic> tile;
    const float *rows[step], *column = columns;
    unrolled<step>([&](int index) { rows[index] = keys.rows.row(keys.first + key + index); });
#pragma GCC unroll 1
    for (size_t d = 0; d < depth; d += 4, column += 4 * pitch)
      unrolled<4>([&](int next) {
        tile.addOuterProduct(column + next * pitch,
                             [&](int index) { return rows[index] + d + next; });
      });
    tile.forEach([&](Vector sum, int offset, int row) {
      store(arithmetic.toScore(sum), dots + (key + offset) * pitch + row);
    });
  }
}

/// columns[d][row] = decays[row] * columns[d][row] + the sum over keys of weights[key][row] *
/// keys[key][d], for one strip. Without `decays`, what the columns held is ignored.
template <int Vectors, typename Arithmetic>
HWY_NOINLINE void multiplyByWeights(const float *weights, KeySpan keys, int width,
                                    const float *decays, float *columns, Lookahead &lookahead) {
  constexpr int pitch = stripVectors * lanes, step = columnsFor(Vectors);
  for (int d = 0; d < width; d += step) {
    lookahead.advance();
    RegisterTile<Vectors, step, Arithmetic> tile;
#pragma GCC unroll 2
    for (int key = 0; key < keys.count; ++key)
      tile.addOuterProduct(weights + key * pitch, keys.rows.row(keys.first + key) + d, 1);
    float *totals = columns + d * pitch;
    if (decays)
      tile.forEach([&](Vector &sum, int offset, int row) {
        sum = hn::MulAdd(load(totals + offset * pitch + row), load(decays + row), sum);
      });
    tile.forEach(
        [&](Vector sum, int offset, int row) { store(sum, totals + offset * pitch + row); });
  }
}

} // namespace flashrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // FLASHRT_CPU_PRODUCTS_INL_H
