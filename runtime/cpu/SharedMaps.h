// The layers of a model mostly share a mask, and so do its two passes. So each calling thread keeps
// its last few maps of tiles, and knows one again by everything that it was made from.
#ifndef FLASHRT_CPU_SHARED_MAPS_H
#define FLASHRT_CPU_SHARED_MAPS_H

#include "common/TileMap.h"

#include <memory>

namespace flashrt::cpu {

/// The map of a problem that suits one. A new one is built on up to so many threads.
std::shared_ptr<const TileMap> findTileMap(const Problem &problem, int threads);

} // namespace flashrt::cpu

#endif // FLASHRT_CPU_SHARED_MAPS_H
