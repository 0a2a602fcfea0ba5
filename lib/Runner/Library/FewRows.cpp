// Each element of the right matrix comes from memory once, and is widened in a register.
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

/// How many stored rows of the right matrix are read side by side, at most.
constexpr int kStreams = FewRows::kColumnStep;
constexpr int kTileRows = has32Registers ? 4 : 2;

/// The last elements of a row, and zeros.
template <typename Element>
HWY_INLINE Vector loadPart(const Element *from, int64_t count) {
  Element padded[lanes] = {};
  std::copy_n(from, count, padded);
  return load(padded);
}

/// Stored columns that are read side by side. They lie `gap` columns apart, so that each begins a
/// long stream of its own, which the hardware's prefetcher follows.
struct Streams {
  int64_t first, gap;
};

/// Dot products of some rows with some stored columns. The lanes run along the depth.
/// `fetch(column, step)` may prefetch, before each vector of each column.
template <int Rows, int Columns, typename Element, typename Fetch>
HWY_INLINE void addDots(const FewRows &p, int64_t row, Streams streams, const Fetch &fetch) {
  const float *left = p.left + row * p.leftStride;
  const Element *right[Columns];
  unrolled<Columns>([&](int c) {
    right[c] =
        static_cast<const Element *>(p.right) + (streams.first + c * streams.gap) * p.rightStride;
  });
  Vector sums[Rows][Columns];
  unrolled<Rows * Columns>([&](int n) { sums[n / Columns][n % Columns] = splat(0); });
  const auto step = [&](int64_t k, const auto &read) {
    Vector weights[Columns];
    unrolled<Columns>([&](int c) { weights[c] = read(right[c] + k); });
    unrolled<Rows>([&](int r) {
      const Vector x = read(left + r * p.leftStride + k);
      unrolled<Columns>([&](int c) { sums[r][c] = hn::MulAdd(x, weights[c], sums[r][c]); });
    });
  };

  int64_t k = 0;
  for (; k + lanes <= p.depth; k += lanes) {
    unrolled<Columns>([&](int c) { fetch(right[c], k / lanes); });
    step(k, [](const auto *from) { return load(from); });
  }
  if (k < p.depth)
    step(k, [&](const auto *from) { return loadPart(from, p.depth - k); });
  unrolled<Rows * Columns>([&](int n) {
    p.sum[(row + n / Columns) * p.sumStride + streams.first + n % Columns * streams.gap] +=
        hn::GetLane(hn::SumOfLanes(f32, sums[n / Columns][n % Columns]));
  });
}

template <int Columns, typename Element>
HWY_INLINE void addColumns(const FewRows &p, Streams streams) {
  const auto pass = [&](int64_t row, const auto &fetch) {
    withConstant<kTileRows>(int(p.rows - row), [&](auto rows) {
      addDots<rows, Columns, Element>(p, row, streams, fetch);
    });
  };
  // One pass keeps memory busy by itself, and on Zen 5 a prefetch only slows it.
  if (p.rows <= kTileRows)
    return pass(0, [](const Element *, int64_t) {});

  // Of several passes, each fetches its share of the streams' next columns.
  const int64_t passes = flashrt::ceilDiv(p.rows, kTileRows),
                pace = flashrt::ceilDiv(lanes, passes);
  for (int64_t n = 0; n < passes; ++n) {
    const int64_t ahead = p.rightStride + n * p.depth / passes;
    pass(n * kTileRows, [&](const Element *column, int64_t step) {
      prefetch<Cache::L1>(column + ahead + step * pace);
    });
  }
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

template <int Columns, typename Element>
HWY_INLINE void addAllColumns(const FewRows &p) {
  const int64_t gap = p.columns / Columns;
  for (int64_t next = 0; next < gap; ++next)
    addColumns<Columns, Element>(p, {next, gap});
  for (int64_t next = gap * Columns; next < p.columns; ++next)
    addColumns<1, Element>(p, {next, 0});
}

template <typename Element>
void multiplyAs(const FewRows p) { // A copy, which no store to the sum can alias.
  // On Zen 5 two streams are read 6% faster than four. But their two chains of sums keep up only
  // with long vectors, and more rows need more columns to share their loads.
  if (p.rightIsTransposed && p.rows <= 2 && lanes * sizeof(Element) >= 32)
    return addAllColumns<2, Element>(p);
  if (p.rightIsTransposed)
    return addAllColumns<kStreams, Element>(p);
  int64_t next = 0;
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
