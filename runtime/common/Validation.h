#ifndef FLASHRT_COMMON_VALIDATION_H
#define FLASHRT_COMMON_VALIDATION_H

#include "common/Backend.h"
#include "common/TableFault.h"

namespace flashrt {

/// Checks the parameters and resolves their defaults. Reads no buffer.
Status makeProblem(const flashrt_attention_params *params, const flashrt_atom *atoms,
                   Problem &problem);

/// The same for the backward pass.
Status makeBackwardProblem(const flashrt_attention_params *params,
                           const flashrt_attention_gradients *gradients, Problem &problem);

/// Checks that every view that is needed is there, aligned, and if written overlaps nothing, and
/// that arithmetic on its strides cannot overflow. For that it may change strides that are unused.
Status checkBuffers(Problem &problem);

/// The error that a fault is, or success if it is none.
Status describe(const TableFault &fault);

/// Checks the lengths in tables that lie on the host.
Status checkLengths(const Problem &problem);

/// Checks the lengths and page ids in tables that lie on `card`, or on the host if that is null.
Status checkTables(const Problem &problem, const Backend *card);

} // namespace flashrt

#endif // FLASHRT_COMMON_VALIDATION_H
