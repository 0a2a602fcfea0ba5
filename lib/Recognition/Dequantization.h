// Keys and values that a graph widens from 8 bits, which the op can read as they are stored.
#ifndef FLASH_LIB_RECOGNITION_DEQUANTIZATION_H
#define FLASH_LIB_RECOGNITION_DEQUANTIZATION_H

#include "Match.h"

namespace mlir::flash {

/// `float(code) * scale`, but for rounding.
struct Dequantization {
  Expr code;
  Type stored; ///< i8 or f8E4M3FN. Whether a tensor holds the codes so is yet to be seen.
  Expr scale;  ///< In f32, the same along a row; null for 1.
};

/// Takes apart an element of a row that runs along `width`.
std::optional<Dequantization> matchDequantization(MatchContext &cx, Expr element,
                                                  const Axis &width);

} // namespace mlir::flash

#endif // FLASH_LIB_RECOGNITION_DEQUANTIZATION_H
