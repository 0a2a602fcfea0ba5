// Conditions on one sum of positions, read as the stretch of its values that they allow. Normal
// form spells `abs(i - j) <= 3` as four comparisons, and the printer wants it back.
#ifndef FLASH_LIB_ANALYSIS_STRETCH_H
#define FLASH_LIB_ANALYSIS_STRETCH_H

#include "flash/Analysis/ExprBuilder.h"

namespace mlir::flash {

/// `least <= form <= greatest`, where the form has no constant. Either end may be open.
struct Stretch {
  Polynomial form;
  std::optional<int64_t> least, greatest;
};

/// 1 or -1 if `a` is that times `b`, constants aside; otherwise 0.
int compareForms(const Polynomial &a, const Polynomial &b);

/// The form that all comparisons in a condition are about, if there is one.
std::optional<Polynomial> findForm(Expr condition);

/// Where all of the conditions hold, or any, if that is one stretch with an end. They share `form`.
std::optional<Stretch> findStretch(const Polynomial &form, ArrayRef<Expr> conditions,
                                   Kind connective);

} // namespace mlir::flash

#endif // FLASH_LIB_ANALYSIS_STRETCH_H
