// What flash-run does, apart from reading its command line.
#ifndef FLASH_RUNNER_DRIVER_H
#define FLASH_RUNNER_DRIVER_H

#include "flash/Runner/Executable.h"
#include "flash/Runner/Job.h"

namespace mlir::flash {

/// One field for each of flash-run's flags.
struct RunOptions {
  std::string graph; ///< Or an export's folder.
  std::vector<std::string> inputs, outputs, expected, shapes;
  std::string sample; ///< No flag: the folder that `inputs` and `expected` were found in, if any.
  bool check = false, print = false;
  std::optional<double> tolerance;
  double absoluteTolerance = 0;
  std::optional<uint64_t> seed;
  std::optional<int> threads, benchmarkRuns;
  std::optional<std::string> emit;
  CompileOptions compile;
};

/// Compiles the graph, and runs or emits it. Problems are printed to standard error.
LogicalResult runGraphFile(const Job &job, const RunOptions &options,
                           const DialectRegistry &registry);

} // namespace mlir::flash

#endif // FLASH_RUNNER_DRIVER_H
