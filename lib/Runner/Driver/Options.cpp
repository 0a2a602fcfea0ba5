#include "Steps.h"

#include "flash/Pipelines/Pipeline.h"

#include <cmath>

namespace mlir::flash::driver {

constexpr int kMaxThreads = 4096;

bool isFused(const CompileOptions &options) {
  PipelineOptions pipeline;
  pipeline.fuse = options.fuse;
  // The compiler reports options that do not parse.
  (void)pipeline.parseFromString(options.pipelineOptions, llvm::nulls());
  return pipeline.fuse;
}

LogicalResult checkOptions(const Job &job, const RunOptions &options) {
  const CompileOptions &compile = options.compile;
  if (job.ranks > 1 && options.graph == "-")
    return report("only one rank has standard input, so under mpirun the graph must be a file");
  if (compile.device != "cpu" && compile.device != "cuda" && compile.device != "reference")
    return report("--device must be cpu, cuda or reference, not '" + compile.device + "'");
  if (options.threads && (*options.threads < 1 || *options.threads > kMaxThreads))
    return report("--threads must be from 1 to " + Twine(kMaxThreads));
  if (options.benchmarkRuns && *options.benchmarkRuns < 1)
    return report("--benchmark must be at least 1");
  if (options.tolerance && !(*options.tolerance >= 0 && std::isfinite(*options.tolerance)))
    return report("--tolerance must be finite and not negative");
  if (!(options.absoluteTolerance >= 0 && std::isfinite(options.absoluteTolerance)))
    return report("--atol must be finite and not negative");
  if (!compile.fuse && isFused(compile))
    return report("--no-fuse cannot go with the pipeline option fuse=true");
  if (options.check && !isFused(compile))
    return report("--check compares fused with unfused, so it cannot go with " +
                  Twine(compile.fuse ? "the pipeline option fuse=false" : "--no-fuse"));
  if (!options.inputs.empty() && (options.seed || !options.shapes.empty()))
    return report("--seed and --shape are for random arguments, so they cannot go with --input");

  const std::pair<StringRef, bool> needARun[] = {{"--input", !options.inputs.empty()},
                                                 {"--output", !options.outputs.empty()},
                                                 {"--expect", !options.expected.empty()},
                                                 {"--check", options.check},
                                                 {"--print", options.print},
                                                 {"--benchmark", options.benchmarkRuns.has_value()},
                                                 {"--threads", options.threads.has_value()}};
  for (auto [flag, isGiven] : needARun)
    if (isGiven && options.emit)
      return report("--emit runs nothing, so it cannot go with " + flag);
  return success();
}

LogicalResult checkSameOptions(const Job &job, const RunOptions &options) {
  const CompileOptions &compile = options.compile;
  const auto text = [](size_t number) { return std::to_string(number); };
  std::string tolerance;
  llvm::raw_string_ostream(tolerance) << options.tolerance << ' ' << options.absoluteTolerance;
  // Seeds and shapes are compared through the arguments that they give.
  return report(job.checkSame({{"--entry", compile.entry},
                               {"--device", compile.device},
                               {"--no-fuse", text(compile.fuse)},
                               {"-O0", text(compile.optimize)},
                               {"--pipeline-options", compile.pipelineOptions},
                               {"--cpu", compile.cpu},
                               {"--emit", text(options.emit.has_value())},
                               {"--benchmark", text(options.benchmarkRuns.value_or(0))},
                               {"--check", text(options.check)},
                               {"--print", text(options.print)},
                               {"--tolerance or --atol", tolerance},
                               {"the number of --output", text(options.outputs.size())},
                               {"the number of --expect", text(options.expected.size())}}));
}

} // namespace mlir::flash::driver
