// The cards that can be simulated, with the limits that the CUDA Programming Guide lists for their
// compute capabilities and the multiprocessor count and memory of one well-known product each.
#pragma once

#include <cstdint>
#include <string_view>

namespace flashsim {

struct Architecture {
  std::string_view name;
  int capability; ///< Ten times the major version, plus the minor.
  int multiprocessors;
  int threadsPerMultiprocessor;
  int blocksPerMultiprocessor;
  uint32_t sharedKiBPerBlock; ///< For a kernel that opts in.
  uint64_t memoryGiB;
  int l2MiB;

  uint32_t sharedPerBlock() const { return sharedKiBPerBlock * 1024; }
  /// The driver keeps this much at the start of each block's shared memory.
  uint32_t reservedShared() const { return capability >= 80 ? 1024 : 0; }
  uint32_t sharedPerMultiprocessor() const { return sharedPerBlock() + reservedShared(); }
};

inline constexpr uint32_t kMaxThreadsPerBlock = 1024;
inline constexpr uint32_t kMaxBlock[3] = {1024, 1024, 64};
inline constexpr uint32_t kMaxGrid[3] = {0x7fffffff, 65535, 65535};
inline constexpr uint32_t kDefaultSharedPerBlock = 48 * 1024;
inline constexpr uint32_t kRegistersPerMultiprocessor = 65536;

inline constexpr Architecture kArchitectures[] = {
    {"sm_70", 70, 80, 2048, 32, 96, 32, 6},        // V100
    {"sm_75", 75, 40, 1024, 16, 64, 16, 4},        // T4
    {"sm_80", 80, 108, 2048, 32, 163, 80, 40},     // A100
    {"sm_86", 86, 82, 1536, 16, 99, 24, 6},        // RTX 3090
    {"sm_89", 89, 128, 1536, 24, 99, 24, 72},      // RTX 4090
    {"sm_90", 90, 132, 2048, 32, 227, 80, 50},     // H100
    {"sm_100", 100, 148, 2048, 32, 227, 180, 126}, // B200
    {"sm_120", 120, 170, 1536, 24, 99, 32, 96},    // RTX 5090
};

inline const Architecture *findArchitecture(std::string_view name) {
  for (const Architecture &architecture : kArchitectures)
    if (architecture.name == name)
      return &architecture;
  return nullptr;
}

} // namespace flashsim
