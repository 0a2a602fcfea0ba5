// The places where a caller's score and mask functions go. Each is an asm statement that moves its
// operands into the registers that flashrt_ptx names, declares a marker, and moves the results
// back. cuda/Splice.cpp puts the function's own statements in place of the marker.
//
// All lie behind a test of a constant that the splice sets too. So as they are built, the kernels
// have no machine code for any of this.
#ifndef FLASHRT_CUDA_KERNELS_FUNCTIONS_CUH
#define FLASHRT_CUDA_KERNELS_FUNCTIONS_CUH

#include "Fragment.cuh"
#include "WorkItem.cuh"

#include <math_constants.h>

namespace flashrt::cuda {

#define FLASHRT_MARKER(NAME) ".reg .pred flashrt_" #NAME ";\n"

#define FLASHRT_DEFINE_TEST(FUNCTION, NAME)                                                        \
  FLASHRT_DEVICE bool FUNCTION() {                                                                 \
    int present;                                                                                   \
    asm("{\n.reg .b32 %%present;\nmov.b32 %%present, 0;\n" FLASHRT_MARKER(                         \
            has_##NAME) "mov.b32 %0, %%present;\n}"                                                \
        : "=r"(present));                                                                          \
    return present != 0;                                                                           \
  }
FLASHRT_DEFINE_TEST(hasScoreFunction, score)
FLASHRT_DEFINE_TEST(hasCaptureGradient, capture_gradient)
FLASHRT_DEFINE_TEST(hasMaskFunction, visible)

// clang-format off
#define FLASHRT_IN(REGISTER, OPERAND) \
  ".reg .b32 %%" #REGISTER ";\nmov.b32 %%" #REGISTER ", %" #OPERAND ";\n"
#define FLASHRT_OUT(OPERAND, REGISTER) "mov.b32 %" #OPERAND ", %%" #REGISTER ";\n"

/// Runs function `NAME` for `row` and `key`. The asm's operands are `failed`, then those in `...`,
/// and then the four indices. `ENTER` and `LEAVE` move all but the first.
#define FLASHRT_RUN(NAME, ENTER, LEAVE, ...)                                                       \
  asm("{\n" FLASHRT_IN(failed, 0) ENTER FLASHRT_MARKER(NAME) FLASHRT_OUT(0, failed) LEAVE "}"      \
      : "+r"(failed), __VA_ARGS__ : "r"(b), "r"(row.head), "r"(row.query), "r"(key))
#define FLASHRT_PLACE(B, H, I, J) \
  FLASHRT_IN(batch, B) FLASHRT_IN(head, H) FLASHRT_IN(query, I) FLASHRT_IN(key, J)

/// A lane's calls of the functions, for one sequence. Queries and keys must lie within it.
class Functions {
public:
  FLASHRT_DEVICE explicit Functions(const WorkItem &work) : problem(work.args.problem), b(work.b) {}

  FLASHRT_DEVICE ~Functions() {
    if (failed != 0)
      __stwb(problem.functionFault, 1);
  }

  FLASHRT_DEVICE void score(Row row, int key, float &score) {
    FLASHRT_RUN(score, FLASHRT_IN(score, 1) FLASHRT_PLACE(2, 3, 4, 5), FLASHRT_OUT(1, score),
                "+f"(score));
  }

  FLASHRT_DEVICE void scoreGradient(Row row, int key, float &score, float &gradient) {
    FLASHRT_RUN(score_gradient,
                FLASHRT_IN(score, 1) FLASHRT_IN(gradient, 2) FLASHRT_PLACE(3, 4, 5, 6),
                FLASHRT_OUT(1, score) FLASHRT_OUT(2, gradient), "+f"(score), "+f"(gradient));
  }

  /// Returns the element whose gradient it leaves in `gradient`.
  FLASHRT_DEVICE int captureGradient(Row row, int key, int read, float score, float &gradient) {
    int element = 0;
    FLASHRT_RUN(capture_gradient,
                FLASHRT_IN(read, 1) FLASHRT_IN(score, 2) FLASHRT_IN(gradient, 3)
                FLASHRT_IN(element, 4) FLASHRT_PLACE(5, 6, 7, 8),
                FLASHRT_OUT(3, gradient) FLASHRT_OUT(4, element),
                "+r"(read), "+f"(score), "+f"(gradient), "+r"(element));
    return element;
  }

  /// 1 or 0.
  FLASHRT_DEVICE uint32_t visible(Row row, int key) {
    uint32_t flag = 1;
    FLASHRT_RUN(visible, FLASHRT_IN(visible, 1) FLASHRT_PLACE(2, 3, 4, 5), FLASHRT_OUT(1, visible),
                "+r"(flag));
    return flag;
  }

  FLASHRT_DEVICE flashrt_coverage classify(Row row, int lastQuery, int key, int lastKey) {
    flashrt_coverage coverage = FLASHRT_PARTIAL;
    FLASHRT_RUN(classify,
                FLASHRT_IN(coverage, 1) FLASHRT_IN(last_query, 2) FLASHRT_IN(last_key, 3)
                FLASHRT_PLACE(4, 5, 6, 7),
                FLASHRT_OUT(1, coverage), "+r"(coverage), "+r"(lastQuery), "+r"(lastKey));
    return coverage;
  }

private:
  const Problem &problem;
  const int b;
  int failed = 0;
};
// clang-format on

/// Calls `visit(functions, row, key, r, c)` for each of a lane's elements of a tile, which holds a
/// warp's rows from `firstRow`, and the keys from `firstKey`. Keys past the last stand for the
/// last. It goes down the columns, so that a key's part of the function is not held for long.
template <class Tile, class Visit>
FLASHRT_DEVICE void forEachScore(const WorkItem &work, int firstRow, int firstKey, Visit visit) {
  Row rows[Tile::kRows];
#pragma unroll
  for (int r = 0; r < Tile::kRows; ++r)
    rows[r] = work.row(unhoisted(firstRow) + fragmentRow(r));
  const int first = firstKey + fragmentColumn(0), last = work.allKeys().end - 1;
  Functions functions(work);
#pragma unroll
  for (int c = 0; c < Tile::kColumns; ++c)
#pragma unroll
    for (int r = 0; r < Tile::kRows; ++r)
      visit(functions, rows[r], min(first + columnStep(c), last), r, c);
}

template <class Tile, class Recall>
FLASHRT_DEVICE void applyScoreFunction(Tile &tile, const Recall &recall, int firstRow,
                                       int firstKey) {
  if (hasScoreFunction())
    forEachScore<Tile>(recall(), firstRow, firstKey,
                       [&](Functions &functions, Row row, int key, int r, int c) {
                         functions.score(row, key, tile.at[r][c]);
                       });
}

/// The same, which also takes `grads` back through the function. They are yet to be multiplied by
/// their weights, and a weight of zero would not cancel an infinite derivative.
template <class Tile, class Recall>
FLASHRT_DEVICE void applyScoreFunction(Tile &tile, Tile &grads, const Recall &recall, int firstRow,
                                       int firstKey) {
  if (hasScoreFunction())
    forEachScore<Tile>(recall(), firstRow, firstKey,
                       [&](Functions &functions, Row row, int key, int r, int c) {
                         functions.scoreGradient(row, key, tile.at[r][c], grads.at[r][c]);
                         grads.at[r][c] = tile.at[r][c] == -CUDART_INF_F ? 0 : grads.at[r][c];
                       });
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_FUNCTIONS_CUH
