// What the plans of both passes derive from a problem.
#ifndef FLASHRT_CUDA_SCHEDULE_H
#define FLASHRT_CUDA_SCHEDULE_H

#include "cuda/Card.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

/// All that does not depend on how the work is cut up.
Arguments argumentsFor(const Problem &problem, Family family);

/// Whether there is padding, segments or a boolean mask.
bool masksByOperands(const Problem &problem);

/// Whether any sequence can have a row of output.
bool hasRows(const Problem &problem);

/// Of the output, over all heads and sequences.
int64_t totalRows(const Problem &problem);

/// Cuts the rows, of which there must be some, into tiles. A stack interleaves `heads` heads.
Status scheduleTiles(const Problem &problem, const CardProperties &card, int64_t heads,
                     int tileRows, Schedule &schedule);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_SCHEDULE_H
