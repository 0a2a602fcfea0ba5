// The rows of flashrt/operands.def with the sizes that they have in one problem, for code that
// treats all views alike.
#ifndef FLASHRT_COMMON_OPERANDS_H
#define FLASHRT_COMMON_OPERANDS_H

#include "common/Problem.h"
#include "flashrt/operands.h"

#include <array>

namespace flashrt {

struct Operand {
  const operand::Row *row;
  const char *name;
  flashrt_view Problem::*view;
  Dtypes dtypes;
  std::array<int64_t, 4> sizes; // Axes that the view lacks have size one.
  bool written, required;       // In the problem's pass.

  bool isWritten() const { return written; }
  bool isOptional() const { return !required; }
  bool empty() const { return sizes[0] == 0 || sizes[1] == 0 || sizes[2] == 0 || sizes[3] == 0; }
};

using Operands = std::array<Operand, operand::rows.size()>;

/// The member of each row, in the table's order.
inline constexpr flashrt_view Problem::*operandViews[] = {
#define FLASHRT_VIEW(field, ...) &Problem::field,
#define FLASHRT_GRADIENT FLASHRT_VIEW
#include "flashrt/operands.def"
};

/// Calls `visit(row, view)` for every view, present or not. It needs no size to be valid.
template <typename AnyProblem, typename Visit>
void forEachView(AnyProblem &problem, const Visit &visit) {
  for (size_t index = 0; index < operand::rows.size(); ++index)
    visit(operand::rows[index], problem.*operandViews[index]);
}

/// Every view, present or not.
Operands operandsOf(const Problem &problem);

/// The bytes that a view spans, counted from its `data`. A negative stride puts `begin` below 0.
Range byteSpan(const flashrt_view &view, const std::array<int64_t, 4> &sizes);

inline Range byteSpan(const Problem &problem, const Operand &operand) {
  return byteSpan(problem.*operand.view, operand.sizes);
}

} // namespace flashrt

#endif // FLASHRT_COMMON_OPERANDS_H
