// Reads the constants that a file stores, and evaluates expressions over them.
#ifndef FLASH_ANALYSIS_STOREDTENSOR_H
#define FLASH_ANALYSIS_STOREDTENSOR_H

#include "flash/Analysis/Expr.h"

#include <optional>
#include <vector>

namespace mlir::flash {

/// The numbers in a `dense` or `dense_resource` attribute, in row-major order.
class StoredTensor {
public:
  /// Fails for other attributes, for elided resources, and for elements that are not plain numbers.
  static std::optional<StoredTensor> get(ElementsAttr elements);

  /// The constant behind a Load or a Table.
  static std::optional<StoredTensor> get(Expr read);

  ArrayRef<int64_t> getShape() const { return type.getShape(); }
  int64_t size() const { return count; }

  /// NaN for an integer that a double cannot hold.
  double operator[](int64_t index) const;

  /// If each element is the integer `c[rank] + sum of c[axis] * index[axis]`, returns `c`.
  std::optional<SmallVector<int64_t>> fitAffine() const;

  /// A table of two values, as masks are: 0 and 1, or some value and one that hides a key.
  struct TwoValues {
    double inside, outside;
    /// If the table is one matrix, and `inside` stands where `lo <= column - row <= hi`.
    std::optional<std::pair<int64_t, int64_t>> band;
  };
  std::optional<TwoValues> fitTwoValues() const;

  Interval bounds() const;

private:
  ShapedType type;
  int64_t count = 0;
  unsigned width = 0;
  DenseElementsAttr splatOrBits; ///< Set where there is no array of whole elements to read.
  const char *bytes = nullptr;
};

/// The values of a condition or an f32 at every point of `vars`, in row-major order, with
/// conditions as 0 and 1. Fails unless `e` is made of stored constants, one of which has about that
/// many elements, so that the work is in proportion to the file; and past 2^26 points.
std::optional<std::vector<float>> tabulate(Expr e, ArrayRef<Expr> vars);

/// Finds bounds on floats.
class FloatBounds {
public:
  Interval of(Expr e);

private:
  Interval compute(Expr e);

  DenseMap<Expr, Interval> known;
};

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_STOREDTENSOR_H
