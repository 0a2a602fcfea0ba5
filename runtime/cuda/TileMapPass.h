// The pass over padding, segments, the boolean mask and the mask function, which tells every
// later kernel the tiles that these hide and the tiles that they leave whole.
#ifndef FLASHRT_CUDA_TILEMAPPASS_H
#define FLASHRT_CUDA_TILEMAPPASS_H

#include "cuda/Card.h"
#include "cuda/kernels/Arguments.h"

namespace flashrt::cuda {

/// The workspace that the map takes: a multiple of 16, and zero if the problem is better off
/// without one. Without a map, every tile counts as partial.
uint64_t tileMapBytes(const Problem &problem);

/// Launches the pass, and tells `args` that the map lies in `memory`.
Status launchTileMap(const Card &card, void *memory, Arguments &args);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_TILEMAPPASS_H
