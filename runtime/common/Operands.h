// The shape and type of every view in a problem, for code that treats them all alike.
#ifndef FLASHRT_COMMON_OPERANDS_H
#define FLASHRT_COMMON_OPERANDS_H

#include "common/Problem.h"
#include "flashrt/capabilities.h"

#include <array>

namespace flashrt {

enum class Role { Input, Output, OptionalInput, OptionalOutput };

struct Operand {
  const char *name;
  flashrt_view Problem::*view;
  Role role;
  Dtypes dtypes;
  std::array<int64_t, 4> sizes; // Axes that the view lacks have size one.

  bool isWritten() const { return role == Role::Output || role == Role::OptionalOutput; }
  bool isOptional() const { return role == Role::OptionalInput || role == Role::OptionalOutput; }
  bool empty() const { return sizes[0] == 0 || sizes[1] == 0 || sizes[2] == 0 || sizes[3] == 0; }
};

using Operands = std::array<Operand, 28>;

/// Every view, present or not, with the role that it has in the problem's pass.
Operands operandsOf(const Problem &problem);

/// The bytes that an operand spans, counted from its `data`. A negative stride puts `begin` below
/// 0.
Range byteSpan(const Problem &problem, const Operand &operand);

} // namespace flashrt

#endif // FLASHRT_COMMON_OPERANDS_H
