// Each element of the right matrix comes from memory once, in order, and is widened in a register.
// Highway includes this file once for each instruction set.
#include "FewRows.h"

#include "cpu/Processor.h"
#include "flash/Runner/flashhost.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "FewRows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/Elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashhost::HWY_NAMESPACE {
namespace {

using namespace flashrt::cpu::HWY_NAMESPACE;

/// How many stored rows of the right matrix are read side by side.
constexpr int kStreams = FewRows::kColumnStep;
constexpr int kTileRows = has32Registers ? 4 : 2;

/// How many bytes past the next stored columns to prefetch. Measured on a Zen 5, with SmolLM2.
constexpr int kDistance = 8192;

/// Prefetches memory in order, which is faster than by the several streams in which it is used.
struct Lookahead {
  static constexpr int64_t kLine = 64;

  HWY_INLINE void advance() {
    for (const char *line = next; line < next + bytes; line += kLine)
      prefetch<Cache::L2>(line);
    next += bytes;
  }

  const char *next;
  int64_t bytes; ///< For each step.
};

/// The last elements of a row, and zeros.
template <typename Element>
HWY_INLINE Vector loadPart(const Element *from, int64_t count) {
  Element padded[lanes] = {};
  std::copy_n(from, count, padded);
  return load(padded);
}

/// Dot products of some rows with some stored columns. The lanes run along the depth.
template <int Rows, int Columns, typename Element>
HWY_INLINE void addDots(const FewRows &p, int64_t row, int64_t column, Lookahead &ahead) {
  const float *left = p.left + row * p.leftStride;
  const Element *right = static_cast<const Element *>(p.right) + column * p.rightStride;
  Vector sums[Rows][Columns];
  unrolled<Rows * Columns>([&](int n) { sums[n / Columns][n % Columns] = splat(0); });
  const auto step = [&](int64_t k, const auto &read) {
    Vector weights[Columns];
    unrolled<Columns>([&](int c) { weights[c] = read(right + c * p.rightStride + k); });
    unrolled<Rows>([&](int r) {
      const Vector x = read(left + r * p.leftStride + k);
      unrolled<Columns>([&](int c) { sums[r][c] = hn::MulAdd(x, weights[c], sums[r][c]); });
    });
  };

  int64_t k = 0;
  for (; k + lanes <= p.depth; k += lanes) {
    ahead.advance();
    step(k, [](const auto *from) { return load(from); });
  }
  if (k < p.depth)
    step(k, [&](const auto *from) { return loadPart(from, p.depth - k); });
  unrolled<Rows * Columns>([&](int n) {
    p.sum[(row + n / Columns) * p.sumStride + column + n % Columns] +=
        hn::GetLane(hn::SumOfLanes(f32, sums[n / Columns][n % Columns]));
  });
}

template <int Columns, typename Element>
HWY_INLINE void addColumns(const FewRows &p, int64_t column) {
  // Each pass over these columns, one for each tile of rows, fetches its share of those to come.
  const int64_t passes = p.rows / kTileRows + p.rows % kTileRows;
  Lookahead ahead{static_cast<const char *>(p.right) +
                      (column + Columns) * p.rightStride * sizeof(Element) + kDistance,
                  int64_t(Columns * lanes * sizeof(Element)) / passes};
  int64_t row = 0;
  for (; row + kTileRows <= p.rows; row += kTileRows)
    addDots<kTileRows, Columns, Element>(p, row, column, ahead);
  for (; row < p.rows; ++row)
    addDots<1, Columns, Element>(p, row, column, ahead);
}

/// Adds multiples of some stored rows to every row of the sum. The lanes run along the columns.
template <int Depth, typename Element>
HWY_INLINE void addRows(const FewRows &p, int64_t k) {
  const Element *right = static_cast<const Element *>(p.right) + k * p.rightStride;
  const auto step = [&](int64_t column, const auto &read, const auto &write) {
    Vector weights[Depth];
    unrolled<Depth>([&](int d) {
      prefetch<Cache::L2>(right + (Depth + d) * p.rightStride + column);
      weights[d] = read(right + d * p.rightStride + column);
    });
    for (int64_t row = 0; row < p.rows; ++row) {
      float *to = p.sum + row * p.sumStride + column;
      const float *left = p.left + row * p.leftStride + k;
      Vector sum = read(to);
      unrolled<Depth>([&](int d) { sum = hn::MulAdd(splat(left[d]), weights[d], sum); });
      write(sum, to);
    }
  };
  int64_t column = 0;
  for (; column + lanes <= p.columns; column += lanes)
    step(
        column, [](const auto *from) { return load(from); },
        [](Vector sum, float *to) { store(sum, to); });
  if (const int64_t rest = p.columns - column)
    step(
        column, [&](const auto *from) { return loadPart(from, rest); },
        [&](Vector sum, float *to) {
          float all[lanes];
          store(sum, all);
          std::copy_n(all, rest, to);
        });
}

template <typename Element>
void multiplyAs(const FewRows p) { // A copy, which no store to the sum can alias.
  int64_t next = 0;
  if (p.rightIsTransposed) {
    for (; next + kStreams <= p.columns; next += kStreams)
      addColumns<kStreams, Element>(p, next);
    for (; next < p.columns; ++next)
      addColumns<1, Element>(p, next);
    return;
  }
  for (; next + 2 * kStreams <= p.depth; next += 2 * kStreams)
    addRows<2 * kStreams, Element>(p, next);
  for (; next < p.depth; ++next)
    addRows<1, Element>(p, next);
}

} // namespace

void multiply(const FewRows &product) {
  if (product.rightType == FLASH_HOST_F32)
    multiplyAs<float>(product);
  else if (product.rightType == FLASH_HOST_F16)
    multiplyAs<F16>(product);
  else
    multiplyAs<BF16>(product);
}

} // namespace flashhost::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void flashhost::multiplyFewRows(const FewRows &product) {
  void (*best)(const FewRows &) = &HWY_STATIC_DISPATCH(multiply);
#if HWY_ARCH_X86
  if (void (*avx2)(const FewRows &) = HWY_CHOOSE_AVX2(multiply); avx2 && flashrt::cpu::hasAvx2())
    best = avx2;
  if (void (*avx512)(const FewRows &) = HWY_CHOOSE_AVX3(multiply);
      avx512 && flashrt::cpu::hasAvx512())
    best = avx512;
#endif
  best(product);
}
#endif
