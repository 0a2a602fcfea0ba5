#include "Steps.h"

#include "flash/Runner/Npy.h"
#include "flash/Runner/flashhost.h"
#include "flash/Support/GraphFile.h"
#include "flash/Support/OutputFiles.h"
#include "flash/Support/WeightsFile.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

#include <chrono>
#include <deque>

using namespace mlir;
using namespace mlir::flash;
using namespace mlir::flash::driver;

LogicalResult driver::report(const Twine &message) {
  // In one write, so that another rank's message cannot land within it.
  llvm::errs().SetBuffered();
  llvm::WithColor::error() << message << '\n';
  llvm::errs().SetUnbuffered();
  return failure();
}

LogicalResult driver::report(llvm::Error error) {
  return error ? report(toString(std::move(error))) : success();
}

namespace {

/// One graph, run on one set of arguments.
struct Run {
  const Job &job;
  const RunOptions &options;
  ModuleOp module;
  SmallVector<Array> arguments;
  SmallVector<Array> untouched; ///< For --check: the arguments, before the graph wrote to any.

  LogicalResult checkFileCounts(const Signature &signature) const {
    const auto lacks = [&](StringRef prefix, size_t number) {
      return report(llvm::formatv("'{0}' lacks {1}{2}.npy; to run without it, name '{3}'",
                                  options.sample, prefix, number, options.graph));
    };
    if (!options.sample.empty()) {
      if (options.inputs.size() < signature.arguments.size())
        return lacks("in", options.inputs.size());
      if (options.expected.empty() && !options.check)
        llvm::WithColor::note() << "'" << options.sample << "' holds no expected results; --check "
                                << "compares with the unfused graph instead\n";
      else if (!options.expected.empty() && options.expected.size() < signature.results.size())
        return lacks("out", options.expected.size());
    }
    if (!options.inputs.empty() && options.inputs.size() != signature.arguments.size())
      return report(llvm::formatv("'{0}' takes {1} argument(s), but {2} --input were given",
                                  options.graph, signature.arguments.size(),
                                  options.inputs.size()));
    for (auto [flag, count] : {std::pair("--output", options.outputs.size()),
                               std::pair("--expect", options.expected.size())})
      if (count > signature.results.size())
        return report(llvm::formatv("'{0}' has {1} result(s), but {2} {3} were given",
                                    options.graph, signature.results.size(), count, flag));
    return success();
  }

  FailureOr<SmallVector<Array>> call(const Executable &executable, ArrayRef<Array> inputs) const {
    auto results = executable.run(inputs);
    if (!results)
      return report("'" + options.graph + "' failed: " + toString(results.takeError()));
    return std::move(*results);
  }

  /// The reference of --check: the graph as written, on this rank alone, whatever the options say.
  FailureOr<SmallVector<Array>> callUnfused() const {
    CompileOptions plain = options.compile;
    plain.pipelineOptions.clear();
    plain.fuse = false;
    plain.ranks = 1;
    const FailureOr<Executable> executable = Executable::compile(module, plain);
    if (failed(executable))
      return failure();
    return call(*executable, untouched);
  }

  /// Prints, compares and writes the results.
  LogicalResult deliver(ArrayRef<Array> results, ArrayRef<Array> expected) const {
    for (auto [number, result] : llvm::enumerate(results)) {
      if (options.print)
        result.print(llvm::outs() << "result " << number << ": ");
      else if (options.outputs.empty() && expected.empty() && !options.check &&
               !options.benchmarkRuns)
        llvm::outs() << "result " << number << ": " << result.getType().str() << '\n';
    }

    bool right = true;
    const Judge judge(module, options);
    for (auto [number, array, path] : llvm::enumerate(expected, options.expected))
      right &= judge.matches("result " + Twine(number), results[number], array, "'" + path + "'");
    if (options.check) {
      const FailureOr<SmallVector<Array>> unfused = callUnfused();
      if (failed(unfused))
        return failure();
      for (auto [number, array] : llvm::enumerate(*unfused))
        right &=
            judge.matches("result " + Twine(number), results[number], array, "the unfused graph");
      for (auto [number, argument, array] : llvm::enumerate(arguments, untouched))
        if (argument.data() != array.data())
          right &= judge.matches("argument " + Twine(number), argument, array, "the unfused graph");
    }

    // Results that differ are still written, so that they can be looked at.
    SmallVector<OutputFile> files;
    for (auto [path, result] : llvm::zip_first(options.outputs, results))
      files.push_back({path, [array = result](raw_ostream &stream) { writeNpy(stream, array); }});
    return success(succeeded(report(writeFiles(files))) && right);
  }

  /// Times whole calls, from before the first allocation until the results are freed.
  LogicalResult benchmark(const Executable &executable, int runs) const {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    Job::Traffic before;
    // The first call is not counted. It wakes the threads and fills the pool of buffers.
    for (int run = -1; run < runs; ++run) {
      before = job.getTraffic();
      const Clock::time_point start = Clock::now();
      if (failed(call(executable, arguments)))
        return failure();
      if (run >= 0)
        times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    llvm::sort(times);
    const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
    llvm::outs() << llvm::format(
        R"({"median_ms": %.6g, "min_ms": %.6g, "max_ms": %.6g, "runs": %zu)", median, times.front(),
        times.back(), times.size());
    if (const Job::Traffic after = job.getTraffic(); job.ranks > 1)
      llvm::outs() << R"(, "ranks": )" << job.ranks << R"(, "exchanged_bytes": )"
                   << after.exchanged - before.exchanged << R"(, "gathered_bytes": )"
                   << after.gathered - before.gathered;
    llvm::outs() << "}\n";
    return success();
  }

  /// Compiles the graph, unless an earlier run has, once the files are known to be good.
  LogicalResult run(std::optional<Executable> &executable) {
    const FailureOr<Signature> signature = Signature::of(module, options.compile.entry);
    if (failed(signature) || failed(checkFileCounts(*signature)))
      return failure();
    FailureOr<SmallVector<Array>> given = getArguments(job, options, *signature);
    if (failed(given))
      return failure();
    arguments = untouched = std::move(*given);
    for (auto [array, type] : llvm::zip_equal(untouched, signature->arguments)) {
      if (!options.check || !type.inPlace)
        continue;
      llvm::Expected<Array> copy = Array::allocate(array.getType());
      if (!copy)
        return report(copy.takeError());
      std::memcpy(copy->data(), array.data(), *array.getType().bytes());
      array = *copy;
    }
    const FailureOr<SmallVector<Array>> expected = readExpected(options, *signature);
    if (failed(expected))
      return failure();

    if (!executable)
      executable = Executable::compile(module, options.compile);
    if (!executable)
      return failure();
    // Every rank has the whole results. The others only take part in any further calls.
    if (const FailureOr<SmallVector<Array>> results = call(*executable, arguments);
        failed(results) || (job.isFirst() && failed(deliver(*results, *expected))))
      return failure();
    return options.benchmarkRuns ? benchmark(*executable, *options.benchmarkRuns) : success();
  }
};

} // namespace

LogicalResult flash::runGraphFile(const Job &job, const RunOptions &given,
                                  const DialectRegistry &registry) {
  const FailureOr<std::vector<RunOptions>> runs = expandFolder(given);
  if (failed(runs))
    return failure();
  const RunOptions &options = runs->front();
  if (failed(checkOptions(job, options)) || failed(checkSameOptions(job, options)) ||
      failed(report(job.checkSame({{"the number of samples", std::to_string(runs->size())}}))))
    return failure();

  std::deque<ProtectedFile> sources;
  sources.emplace_back(options.graph, "the graph");
  for (const std::string &path : options.inputs)
    sources.emplace_back(path, "the input '" + path + "'");
  for (const std::string &path : options.expected)
    sources.emplace_back(path, "the expected result '" + path + "'");
  if (job.isFirst() && failed(report(checkOutputPaths(options.emit ? getEmittedPaths(*options.emit)
                                                                   : options.outputs))))
    return failure();

  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openGraphFile(options.graph, &problem);
  if (!file)
    return report(problem);
  if (failed(report(job.checkSame({{"the graph", file->getBuffer()}}))))
    return failure();
  const auto text = std::make_shared<llvm::SourceMgr>();
  text->AddNewSourceBuffer(std::move(file), SMLoc());

  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);
  const SourceMgrDiagnosticHandler printer(*text, &context);
  const DialectAdviser adviser(&context);
  const OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(text, &context);
  if (!module)
    return failure();
  if (module.get().getBody()->empty())
    return report("'" + options.graph + "' is empty: it holds no function");
  if (failed(mapWeights(*module)))
    return failure();
  if (const StringRef weights = getWeightsPath(*module); !weights.empty())
    sources.emplace_back(weights.str(), "the graph's weights");

  if (options.emit)
    return job.isFirst() ? emitGraph(*module, *options.emit, options.compile) : success();
  if (const std::optional<int> threads = options.threads ? options.threads : job.getFairThreads())
    flash_host_set_threads(*threads);
  std::optional<Executable> executable;
  return success(llvm::all_of(*runs, [&](const RunOptions &each) {
    return succeeded(Run{job, each, *module}.run(executable));
  }));
}
