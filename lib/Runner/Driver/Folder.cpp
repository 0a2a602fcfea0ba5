// The folder that flash-export writes: graph.mlir, in0.npy..., out0.npy..., and more samples below.
#include "Steps.h"

#include <filesystem>

namespace fs = std::filesystem;

namespace mlir::flash::driver {

static bool isFile(const fs::path &path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

static std::vector<std::string> findNumbered(const fs::path &folder, const std::string &prefix) {
  std::vector<std::string> paths;
  for (fs::path path; isFile(path = folder / (prefix + std::to_string(paths.size()) + ".npy"));)
    paths.push_back(path);
  return paths;
}

static RunOptions withSample(RunOptions options, const fs::path &folder) {
  options.sample = folder;
  options.inputs = findNumbered(folder, "in");
  options.expected = findNumbered(folder, "out");
  return options;
}

FailureOr<std::vector<RunOptions>> expandFolder(const RunOptions &options) {
  std::error_code error;
  const fs::path folder = options.graph;
  if (!fs::is_directory(folder, error))
    return std::vector{options};

  RunOptions run = options;
  const bool isTop = isFile(folder / "graph.mlir");
  run.graph = (isTop ? folder : folder / "..") / "graph.mlir";
  if (!isTop && !(isFile(folder / "in0.npy") && isFile(run.graph)))
    return report("'" + options.graph + "' is a folder, but holds no graph.mlir");
  if (run.emit || !run.inputs.empty() || run.seed || !run.shapes.empty())
    return std::vector{run};

  std::vector<RunOptions> runs = {withSample(run, folder)};
  if (!options.expected.empty()) {
    runs[0].expected = options.expected;
    runs[0].sample.clear();
  }
  // These flags are about a single run.
  if (!isTop || !run.expected.empty() || !run.outputs.empty() || run.print || run.benchmarkRuns)
    return runs;

  std::vector<fs::path> samples;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
    if ((isFile(entry->path() / "in0.npy") || isFile(entry->path() / "out0.npy")) &&
        !isFile(entry->path() / "graph.mlir"))
      samples.push_back(entry->path());
  if (error)
    return report("cannot list '" + options.graph + "': " + error.message());
  llvm::sort(samples);
  for (const fs::path &sample : samples)
    runs.push_back(withSample(run, sample));
  return runs;
}

} // namespace mlir::flash::driver
