// A score or mask function as an expression.
#ifndef FLASH_ANALYSIS_FUNCTIONEXPR_H
#define FLASH_ANALYSIS_FUNCTIONEXPR_H

#include "flash/Analysis/ElementAnalysis.h"

namespace mlir::flash {

/// What an op's region yields `at` a sequence, a head, a query and a key. It looks through the
/// tables that the op captures, so `t[j]` may come out as the `j % 64` that fills t. The score is a
/// Scalar.
Expr readFunction(ElementAnalysis &analysis, Value result, ValueRange captures, ArrayRef<Expr> at);

} // namespace mlir::flash

#endif // FLASH_ANALYSIS_FUNCTIONEXPR_H
