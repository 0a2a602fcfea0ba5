#ifndef FLASHRT_COMMON_VALIDATION_H
#define FLASHRT_COMMON_VALIDATION_H

#include "common/Backend.h"
#include "common/Overlap.h"
#include "common/Tokens.h"

namespace flashrt {

/// No array spans more.
constexpr int64_t mostElements = int64_t{1} << 56;

Status checkRange(const char *name, int64_t value, int64_t low, int64_t high = farAway);
Status checkType(const char *name, Dtypes dtypes, const flashrt_view &view);

/// Checks that a view with elements points somewhere, is aligned, and could fit in memory.
Status checkMemory(const char *name, SizedView a);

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

/// The same two steps for the calls of flashrt/tokens.h. The first includes checkBuffers()'s work.
Status makeAppend(const flashrt_append_params *params, Append &append);
Status checkTables(Append append, const Backend *card);
Status makePadding(const flashrt_padding_params *params, bool pads, Padding &padding);
Status checkTables(Padding padding, const Backend *card);

} // namespace flashrt

#endif // FLASHRT_COMMON_VALIDATION_H
