// A caller's functions, put into a kernel's PTX as text. ptxas would leave a .func as a call for
// each score, but it optimises spliced statements like its own. kernels/Functions.cuh has the
// markers.
#ifndef FLASHRT_CUDA_SPLICE_H
#define FLASHRT_CUDA_SPLICE_H

#include "flashrt/functions.h"

#include <string>

namespace flashrt::cuda {

/// A module with one kernel of a fat binary, which takes the frame as a second parameter. It is
/// empty if that kernel has no place for any of these functions.
std::string splice(const char *image, const char *kernel, const flashrt_ptx &ptx,
                   size_t frameWords);

/// Equal just if the splices are.
std::string spliceKey(const flashrt_ptx &ptx, size_t frameWords);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_SPLICE_H
