// Score and mask functions, written by hand in C++ and in PTX, that do what a bias and a boolean
// mask do. So a case that has those is its own reference.
#ifndef FLASH_TEST_RUNTIME_TABLEFUNCTIONS_H
#define FLASH_TEST_RUNTIME_TABLEFUNCTIONS_H

#include "Tensor.h"
#include "flashrt/functions.h"

namespace conformance {

/// Both read a table at [b, h, i, j], in which an axis of size one takes every index.
struct TableFunctions {
  enum { Bias, Mask };

  TableFunctions() = default;
  TableFunctions(const TableFunctions &) = delete;
  TableFunctions &operator=(const TableFunctions &) = delete;

  /// These move a view out of the parameters, and into a capture of these sizes.
  void takeBias(flashrt_attention_params &params, flashrt_attention_gradients &gradients,
                const Index &sizes);
  void takeMask(flashrt_attention_params &params, const Index &sizes);

  Index sizes[2] = {}, strides[2] = {}, gradientStrides = {};
  flashrt_capture captures[2] = {{nullptr, 4, 4, sizes[Bias].data(), strides[Bias].data()},
                                 {nullptr, 1, 4, sizes[Mask].data(), strides[Mask].data()}};
  flashrt_functions code{.struct_size = sizeof code, .captures = captures, .capture_count = 2};
};

} // namespace conformance

#endif // FLASH_TEST_RUNTIME_TABLEFUNCTIONS_H
