#ifndef FLASHRT_COMMON_ATOMS_H
#define FLASHRT_COMMON_ATOMS_H

#include "common/Problem.h"
#include "common/Status.h"

#include <vector>

namespace flashrt {

/// Plans a packed, paged problem as flashrt_plan_atoms() describes.
Status planAtoms(Problem problem, int32_t maxQueries, int32_t workers,
                 std::vector<flashrt_atom> &atoms);

} // namespace flashrt

#endif // FLASHRT_COMMON_ATOMS_H
