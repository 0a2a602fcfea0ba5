// Turns a loop nest that multiplies and sums into calls of the BLAS.
//
// A loop is a row, column, depth or batch loop, by the operands that move along it. Deciding that
// here, from strides, treats transposes, broadcasts, dynamic shapes and convolutions alike. The
// BLAS reads an f32 matrix where it lies if it can; any other is gathered tile by tile. A product
// of few rows goes to FewRows.h instead.
#include "FewRows.h"
#include "ShortFloats.h"

#include "cpu/Threads.h"
#include "flash/Runner/flashhost.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <vector>

namespace flashhost {
namespace {

/// Loops that together make one axis of the matrices, outermost first.
class Axis {
public:
  void append(const flash_host_loop &loop) {
    size *= loop.size;
    bool continues = !loops.empty();
    for (int role = 0; continues && role < FLASH_HOST_ROLES; ++role)
      continues = loops.back().strides[role] == loop.size * loop.strides[role];
    const int64_t outer = continues ? loops.back().size : 1;
    if (continues)
      loops.pop_back();
    loops.push_back(loop);
    loops.back().size *= outer;
  }

  int64_t offset(int role, int64_t index) const {
    int64_t sum = 0;
    for (auto loop = loops.rbegin(); loop != loops.rend(); index /= loop->size, ++loop)
      sum += index % loop->size * loop->strides[role];
    return sum;
  }

  /// The operand's stride along the whole axis, or -1 if it has no single one.
  int64_t stride(int role) const {
    for (size_t i = 1; i < loops.size(); ++i)
      if (loops[i - 1].strides[role] != loops[i].size * loops[i].strides[role])
        return -1;
    return loops.empty() ? 1 : loops.back().strides[role];
  }

  int64_t size = 1;

private:
  std::vector<flash_host_loop> loops;
};

/// A range of an axis.
struct Span {
  const Axis &axis;
  int64_t begin;
  int64_t size;
};

/// Parts begin at multiples of `step`.
Span partOf(const Axis &axis, int64_t part, int64_t parts, int64_t step = 1) {
  const auto edge = [&](int64_t n) {
    return n == parts ? axis.size : axis.size * n / parts / step * step;
  };
  return {axis, edge(part), edge(part + 1) - edge(part)};
}

/// An f32 matrix as the BLAS takes it.
struct Matrix {
  float *data = nullptr;
  int64_t stride = 0;
  bool transposed = false;
};

/// A rectangle of one operand.
struct Tile {
  const flash_host_product &product;
  int role;
  int64_t base;
  Span rows;
  Span columns;

  Tile transpose() const { return {product, role, base, columns, rows}; }

  /// The tile where it lies, if that is as rows of f32; else a null matrix.
  Matrix inPlace() const {
    const int64_t stride = rows.size == 1 ? columns.size : rows.axis.stride(role);
    if (product.types[role] != FLASH_HOST_F32 || stride < columns.size ||
        (columns.size > 1 && columns.axis.stride(role) != 1))
      return {};
    return {static_cast<float *>(product.data[role]) + base + rows.axis.offset(role, rows.begin) +
                columns.axis.offset(role, columns.begin),
            stride};
  }

  /// The first element, whatever its type.
  const void *address() const {
    const int64_t bytes = product.types[role] == FLASH_HOST_F32 ? 4 : 2;
    return static_cast<const char *>(product.data[role]) +
           bytes * (base + rows.axis.offset(role, rows.begin) +
                    columns.axis.offset(role, columns.begin));
  }

  /// Calls visit(stored, wide) on each element and its counterpart in `matrix`.
  template <typename Visit>
  void pairWith(Matrix matrix, Visit visit) const {
    const bool contiguous = columns.axis.stride(role) == 1;
    std::vector<int64_t> offsets(contiguous ? 0 : columns.size);
    for (size_t j = 0; j < offsets.size(); ++j)
      offsets[j] = columns.axis.offset(role, columns.begin + j);
    const auto visitAll = [&](auto *elements) {
      for (int64_t i = 0; i < rows.size; ++i) {
        auto *row = elements + base + rows.axis.offset(role, rows.begin + i);
        float *wide = matrix.data + i * matrix.stride;
        if (contiguous)
          for (int64_t j = 0; j < columns.size; ++j)
            visit(row[columns.begin + j], wide[j]);
        else
          for (int64_t j = 0; j < columns.size; ++j)
            visit(row[offsets[j]], wide[j]);
      }
    };
    if (product.types[role] == FLASH_HOST_F32)
      visitAll(static_cast<float *>(product.data[role]));
    else if (product.types[role] == FLASH_HOST_F16)
      visitAll(static_cast<Half *>(product.data[role]));
    else
      visitAll(static_cast<BFloat *>(product.data[role]));
  }

  void copyTo(Matrix matrix) const {
    pairWith(matrix, [](auto stored, float &wide) { wide = static_cast<float>(stored); });
  }

  void copyFrom(Matrix matrix) const {
    pairWith(matrix, []<typename Element>(Element &stored, float wide) { stored = Element(wide); });
  }

  /// This thread's room for a copy of the tile.
  Matrix scratch() const {
    thread_local std::vector<float> buffers[FLASH_HOST_ROLES];
    buffers[role].resize(std::max<size_t>(buffers[role].size(), rows.size * columns.size));
    return {buffers[role].data(), columns.size};
  }

  Matrix read() const {
    const bool transposed = columns.axis.stride(role) != 1 && rows.axis.stride(role) == 1;
    const Tile stored = transposed ? transpose() : *this;
    Matrix matrix = stored.inPlace();
    if (!matrix.data)
      stored.copyTo(matrix = stored.scratch());
    matrix.transposed = transposed;
    return matrix;
  }
};

void callBlas(const Tile &leftTile, const Tile &rightTile, Matrix sum, bool accumulates) {
  const Matrix left = leftTile.read(), right = rightTile.read();
  // The arguments are valid, so a failure can only be for want of memory.
  if (dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', leftTile.rows.size,
                 rightTile.columns.size, leftTile.columns.size, 1, left.data, left.stride,
                 right.data, right.stride, accumulates ? 1 : 0, sum.data,
                 sum.stride) != dnnl_success)
    throw std::bad_alloc();
}

void addFewRows(const Tile &leftTile, const Tile &right, Matrix sum) {
  Matrix left = leftTile.inPlace();
  if (!left.data)
    leftTile.copyTo(left = leftTile.scratch());
  const bool transposed = right.rows.axis.stride(right.role) == 1;
  multiplyFewRows({leftTile.rows.size, right.columns.size, right.rows.size, left.data, left.stride,
                   right.address(), right.product.types[right.role],
                   (transposed ? right.columns : right.rows).axis.stride(right.role), transposed,
                   sum.data, sum.stride});
}

int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

class Multiplication {
public:
  explicit Multiplication(const flash_host_product &product) : product(product) {
    for (int64_t i = 0; i < product.loop_count; ++i) {
      const flash_host_loop &loop = product.loops[i];
      if (loop.size == 1)
        continue;
      if (i >= product.parallel_loops)
        depth.append(loop);
      else if (loop.strides[FLASH_HOST_RIGHT] == 0)
        rows.append(loop);
      else if (loop.strides[FLASH_HOST_LEFT] == 0)
        columns.append(loop);
      else
        batch.append(loop);
    }
  }

  /// Returns whether there was memory enough.
  bool run() {
    const int64_t results = batch.size * rows.size * columns.size;
    if (results == 0)
      return true;
    // With few rows the time goes to reading, however few they are.
    const int64_t work = hasFewRows() ? batch.size * FewRows::kMaxRows * columns.size : results;
    const int threads = work * depth.size < kParallelWork ? 1 : omp_get_max_threads();
    chooseTiles(threads);

    // Inside a parallel region the BLAS stays on the calling thread.
    std::atomic<bool> succeeded = true;
    const int64_t tiles = batch.size * rowParts * columnParts;
    // Each thread's first tile has its number. Only tiles beyond those need the shared counter.
    alignas(64) std::atomic<int64_t> laterTiles = 0;
    const auto takeTiles = [&] {
      const int64_t team = omp_get_num_threads();
      const auto nextTile = [&] { return tiles > team ? team + laterTiles++ : tiles; };
      for (int64_t tile = omp_get_thread_num(); tile < tiles; tile = nextTile()) {
        try {
          multiplyTile(tile / (rowParts * columnParts), partOf(rows, tile % rowParts, rowParts),
                       partOf(columns, tile / rowParts % columnParts, columnParts, columnStep));
        } catch (const std::bad_alloc &) {
          succeeded = false;
        }
      }
    };
    if (threads > 1) {
      flashrt::cpu::runOnThreads(threads, takeTiles);
    } else {
#pragma omp parallel num_threads(1)
      takeTiles();
    }
    return succeeded;
  }

private:
  static constexpr int64_t kParallelWork = 1 << 18;
  /// Bounds the scratch memory, and is large enough that the BLAS's own packing is spread thin.
  static constexpr int64_t kTileSide = 1024;

  /// Elements of the right matrix. Memory serves threads unevenly, which several tiles even out,
  /// but each new tile has to wait for it.
  static constexpr int64_t kFewRowsTile = 1 << 18;

  /// And a right matrix that is stored by rows or by columns.
  bool hasFewRows() const {
    const auto [least, most] =
        std::minmax({depth.stride(FLASH_HOST_RIGHT), columns.stride(FLASH_HOST_RIGHT)});
    return rows.size <= FewRows::kMaxRows && depth.size > 0 && least == 1 && most >= 1;
  }

  /// Cuts the longer side of the tiles until the threads have equal shares.
  void chooseTiles(int threads) {
    rowParts = divideUp(rows.size, kTileSide);
    columnParts = divideUp(columns.size, kTileSide);
    if (hasFewRows() && depth.stride(FLASH_HOST_RIGHT) == 1) {
      columnStep = FewRows::kColumnStep;
      const int64_t width = divideUp(kFewRowsTile, depth.size * columnStep) * columnStep;
      columnParts = divideUp(columns.size, std::min(width, kTileSide));
    }
    const auto balanced = [&] {
      const int64_t tiles = batch.size * rowParts * columnParts;
      return tiles * 10 >= divideUp(tiles, threads) * threads * 9;
    };
    while (!balanced()) {
      const int64_t height = rows.size / rowParts;
      const int64_t width = columns.size / columnParts;
      if (std::max(height, width) < 32)
        break;
      ++(height > width ? rowParts : columnParts);
    }
  }

  void multiplyTile(int64_t index, Span rowSpan, Span columnSpan) const {
    const auto tile = [&](int role, Span first, Span second) {
      return Tile{product, role, batch.offset(role, index), first, second};
    };
    if (columnSpan.size == 0)
      return;
    const Tile result = tile(FLASH_HOST_RESULT, rowSpan, columnSpan);
    const Matrix direct = result.inPlace();
    const Matrix sum = direct.data ? direct : result.scratch();

    const void *start = product.data[FLASH_HOST_START];
    if (start && (!direct.data || start != product.data[FLASH_HOST_RESULT]))
      tile(FLASH_HOST_START, rowSpan, columnSpan).copyTo(sum);
    const bool isFew = hasFewRows();
    for (int64_t i = 0; !start && (isFew || depth.size == 0) && i < rowSpan.size; ++i)
      std::fill_n(sum.data + i * sum.stride, columnSpan.size, 0.0F);

    const int64_t parts = isFew ? 1 : divideUp(depth.size, kTileSide);
    for (int64_t part = 0; part < parts; ++part) {
      const Span depthSpan = partOf(depth, part, parts);
      const Tile left = tile(FLASH_HOST_LEFT, rowSpan, depthSpan);
      const Tile right = tile(FLASH_HOST_RIGHT, depthSpan, columnSpan);
      if (isFew)
        addFewRows(left, right, sum);
      else
        callBlas(left, right, sum, /*accumulates=*/start || part > 0);
    }
    if (!direct.data)
      result.copyFrom(sum);
  }

  const flash_host_product &product;
  Axis batch, rows, columns, depth;
  int64_t rowParts = 1;
  int64_t columnParts = 1;
  int64_t columnStep = 1;
};

} // namespace
} // namespace flashhost

void flash_host_multiply(const flash_host_product *product) {
  const bool succeeded = flashhost::Multiplication(*product).run();
  if (!succeeded)
    flash_host_fail("out of memory in a matrix product");
}
