// The launcher's options, which reach the stand-in driver through the environment.
#pragma once

#include "Architecture.h"

#include <cstdlib>

namespace flashsim {

inline constexpr const char *kArchVariable = "FLASH_SIM_ARCH";
inline constexpr const char *kSeedVariable = "FLASH_SIM_SEED";
inline constexpr const char *kMultiprocessorsVariable = "FLASH_SIM_MULTIPROCESSORS";
inline constexpr const char *kDriverVersionVariable = "FLASH_SIM_DRIVER_VERSION";
inline constexpr const char *kRegistersVariable = "FLASH_SIM_REGISTERS";
inline constexpr const char *kWorstRoundingVariable = "FLASH_SIM_WORST_ROUNDING";
inline constexpr const char *kStatsVariable = "FLASH_SIM_STATS";
inline constexpr const char *kStatsJsonVariable = "FLASH_SIM_STATS_JSON";
inline constexpr const char *kSavePtxVariable = "FLASH_SIM_SAVE_PTX";
inline constexpr const char *kLenientVariable = "FLASH_SIM_LENIENT";

struct Settings {
  const Architecture *architecture = findArchitecture(text(kArchVariable)); ///< Null: no card.
  uint64_t seed = number(kSeedVariable);
  int multiprocessors = number(kMultiprocessorsVariable); ///< Zero: the architecture's own.
  int driverVersion = number(kDriverVersionVariable);     ///< Zero: 13.0.
  int registers = number(kRegistersVariable); ///< Zero: all that the launch bounds allow.
  bool worstRounding = number(kWorstRoundingVariable) != 0;
  bool printStatistics = number(kStatsVariable) != 0;
  const char *statisticsFile = std::getenv(kStatsJsonVariable);
  const char *ptxFolder = std::getenv(kSavePtxVariable);
  bool lenient = number(kLenientVariable) != 0;

  bool wantsStatistics() const { return printStatistics || statisticsFile; }

private:
  static const char *text(const char *variable) {
    const char *value = std::getenv(variable);
    return value ? value : "";
  }
  static uint64_t number(const char *variable) {
    return std::strtoull(text(variable), nullptr, 10);
  }
};

inline const Settings &settings() {
  static const Settings instance;
  return instance;
}

} // namespace flashsim
