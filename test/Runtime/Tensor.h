#ifndef FLASH_TEST_RUNTIME_TENSOR_H
#define FLASH_TEST_RUNTIME_TENSOR_H

#include "flashrt/flashrt.h"

#include <array>
#include <cstddef>
#include <vector>

namespace conformance {

using Index = std::array<int64_t, 4>;

/// How a tensor's elements are spread over memory.
struct Storage {
  std::array<int, 4> order = {0, 1, 2, 3}; // The axes, outermost first.
  int64_t step = 1;                        // The innermost stride.
  int64_t gap = 0;                         // Unused elements after each innermost row.
  int64_t shift = 0;                       // Elements between an aligned address and the first.
  bool reversed = false;                   // The two inner axes run backwards.
  bool far = false;                        // The outermost axis reaches past element 2^31.
  std::array<bool, 4> broadcast = {};      // Axes of stride zero.
};

/// A buffer on the host, mirrored on the card if asked. Every byte that is never set, the guard
/// zones included, is 0xff: a NaN in each floating-point type.
class Tensor {
public:
  Tensor(flashrt_dtype dtype, const Index &sizes, const Storage &storage, bool onCard);
  Tensor(const Tensor &) = delete;
  Tensor &operator=(const Tensor &) = delete;
  ~Tensor();

  /// The view to give the runtime.
  flashrt_view view() const;
  void *hostAddress(const Index &index) const;

  void set(const Index &index, double value);
  /// Exact over all of i64, as a double is not.
  void setInteger(const Index &index, int64_t value);

  /// Reads an element and returns it to its blank state.
  double take(const Index &index);
  /// Takes every element, in row-major order.
  std::vector<double> takeAll(const Index &sizes);
  bool isBlank() const;
  void blank();

  void upload() const;
  void download();

private:
  /// Calls `visit(offset, bytes)` on the stretches that hold elements and guards. A far tensor's
  /// other pages are never touched, so they cost no memory.
  template <typename Visit>
  void forEachSlab(Visit visit) const;

  flashrt_dtype dtype;
  Index strides = {};
  int64_t origin = 0; // In bytes, as are the rest.
  int64_t slabCount = 1, slabSize = 0, slabStride = 0, size = 0;
  char *host = nullptr;
  char *mirror = nullptr;
};

} // namespace conformance

#endif // FLASH_TEST_RUNTIME_TENSOR_H
