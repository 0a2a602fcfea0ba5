// Products with so few rows that reading the right matrix is most of the work, as in a step of
// generation. A BLAS would first copy that matrix into panels.
#ifndef FLASH_RUNNER_LIBRARY_FEWROWS_H
#define FLASH_RUNNER_LIBRARY_FEWROWS_H

#include <cstdint>

namespace flashhost {

/// sum[rows, columns] += left[rows, depth] * right[depth, columns]. Strides count elements.
struct FewRows {
  /// Past this oneDNN is as fast, on a Zen 5 with SmolLM2's matrices.
  static constexpr int64_t kMaxRows = 16;

  /// Stored columns are best taken in multiples of this.
  static constexpr int64_t kColumnStep = 4;

  int64_t rows, columns, depth;
  const float *left;
  int64_t leftStride;
  const void *right;
  int64_t rightType; ///< FLASH_HOST_F32, F16 or BF16.
  int64_t rightStride;
  bool rightIsTransposed; ///< Stored as [columns, depth], as a linear layer's weights are.
  float *sum;
  int64_t sumStride;
};

void multiplyFewRows(const FewRows &product);

} // namespace flashhost

#endif // FLASH_RUNNER_LIBRARY_FEWROWS_H
