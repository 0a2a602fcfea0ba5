// What --stats reports.
#pragma once

#include <cstdint>

namespace flashsim {

struct Launch;

struct HostCounts {
  uint64_t copiesToDevice = 0, bytesToDevice = 0;
  uint64_t copiesToHost = 0, bytesToHost = 0;
  uint64_t copiesOnDevice = 0;
  uint64_t allocations = 0, synchronizations = 0, graphLaunches = 0;
};

HostCounts &hostCounts();

/// Runs the grid, and keeps its counts if they are wanted.
void runAndCount(const Launch &launch);

/// Prints and writes what the settings ask for.
void reportStatistics();

} // namespace flashsim
