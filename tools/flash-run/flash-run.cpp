// Compiles a graph and runs it on .npy files.
#include "Files.h"
#include "Job.h"

#include "flash/Host/AheadOfTime.h"
#include "flash/Host/Executable.h"
#include "flash/Host/GraphFile.h"
#include "flash/Host/Npy.h"
#include "flash/Host/OutputFiles.h"
#include "flash/Host/flashhost.h"
#include "flash/InitAll.h"
#include "flash/Pipelines/Pipeline.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

#include <malloc.h>

#include <chrono>
#include <cmath>
#include <csignal>

using namespace mlir;
using namespace mlir::flash;
namespace cl = llvm::cl;

namespace {

// libLLVM registers thousands of options, --threads among them. This runs before ours are made.
[[maybe_unused]] const bool forgotLLVMOptions = (cl::ResetCommandLineParser(), true);

cl::OptionCategory category("flash-run options");

cl::opt<std::string> graphPath(cl::Positional, cl::Required,
                               cl::desc("<graph.mlir, or - for stdin>"), cl::cat(category));
cl::opt<std::string> entry("entry", cl::value_desc("name"), cl::cat(category),
                           cl::desc("The function to run (default: main, or the only public one)"));
cl::list<std::string> inputPaths("input", cl::value_desc("x.npy"), cl::cat(category),
                                 cl::desc("The next argument"));
cl::list<std::string> outputPaths("output", cl::value_desc("y.npy"), cl::cat(category),
                                  cl::desc("Where to write the next result"));
cl::list<std::string> expectedPaths("expect", cl::value_desc("y.npy"), cl::cat(category),
                                    cl::desc("Fail unless the next result matches this"));
cl::opt<bool> check("check", cl::cat(category),
                    cl::desc("Fail unless the results match those of the unfused graph"));
cl::opt<double> tolerance("tolerance", cl::cat(category),
                          cl::desc("The difference allowed, as a share of the largest value "
                                   "(default: 1e-4; 1e-2 if the graph uses f16; 5e-2 if bf16)"));
cl::opt<bool> print("print", cl::cat(category), cl::desc("Print the results"));
cl::opt<uint64_t> seed("seed", cl::cat(category),
                       cl::desc("Seeds the random arguments that are used without --input"));
cl::list<std::string> shapes("shape", cl::value_desc("2x37x64"), cl::cat(category),
                             cl::desc("The shape of the next random argument with dynamic sizes"));
cl::opt<std::string> device("device", cl::init("cpu"), cl::value_desc("cpu|cuda|reference"),
                            cl::cat(category), cl::desc("Where attention runs (default: cpu)"));
cl::opt<int> threads("threads", cl::cat(category),
                     cl::desc("How many threads (default: all cores)"));
cl::opt<bool> noFuse("no-fuse", cl::cat(category), cl::desc("Run attention as plain linalg"));
cl::opt<bool> quick("O0", cl::cat(category), cl::desc("Compile quickly, to slower code"));
cl::opt<std::string> pipelineOptions("pipeline-options", cl::value_desc("name=value ..."),
                                     cl::cat(category), cl::desc("Options for --flash-pipeline"));
cl::opt<int> benchmarkRuns("benchmark", cl::value_desc("N"), cl::cat(category),
                           cl::desc("Time N calls, and end with a line of JSON"));
cl::opt<std::string>
    emitPrefix("emit", cl::value_desc("folder/name"), cl::cat(category),
               cl::desc("Run nothing, but write name.o and name.h for a C program"));
cl::opt<std::string>
    cpu("cpu", cl::init("native"), cl::value_desc("name"), cl::cat(category),
        cl::desc("The processor to compile for, such as x86-64-v3 (default: this one)"));

constexpr int kMaxThreads = 4096;
constexpr int64_t kDefaultDynamicSize = 5;

/// Prints an error. Problems in the graph itself go through MLIR's diagnostics instead.
LogicalResult report(const Twine &message) {
  // In one write, so that another rank's message cannot land within it.
  llvm::errs().SetBuffered();
  llvm::WithColor::error() << message << '\n';
  llvm::errs().SetUnbuffered();
  return failure();
}

LogicalResult report(llvm::Error error) {
  return error ? report(toString(std::move(error))) : success();
}

/// Whether the graph is fused, which --pipeline-options may also decide. The compiler reports
/// options that do not parse.
bool isFused() {
  PipelineOptions options;
  options.fuse = !noFuse;
  (void)options.parseFromString(pipelineOptions, llvm::nulls());
  return options.fuse;
}

LogicalResult checkFlags(const Job &job) {
  if (job.ranks > 1 && graphPath == "-")
    return report("only one rank has standard input, so under mpirun the graph must be a file");
  if (device != "cpu" && device != "cuda" && device != "reference")
    return report("--device must be cpu, cuda or reference, not '" + device + "'");
  if (threads.getNumOccurrences() && (threads < 1 || threads > kMaxThreads))
    return report("--threads must be from 1 to " + Twine(kMaxThreads));
  if (benchmarkRuns.getNumOccurrences() && benchmarkRuns < 1)
    return report("--benchmark must be at least 1");
  if (!(tolerance >= 0 && std::isfinite(tolerance)))
    return report("--tolerance must be finite and not negative");
  if (noFuse && isFused())
    return report("--no-fuse cannot go with the pipeline option fuse=true");
  if (check && !isFused())
    return report("--check compares fused with unfused, so it cannot go with " +
                  Twine(noFuse ? "--no-fuse" : "the pipeline option fuse=false"));
  if (!inputPaths.empty() && (seed.getNumOccurrences() || !shapes.empty()))
    return report("--seed and --shape are for random arguments, so they cannot go with --input");
  for (const cl::Option &flag : std::initializer_list<std::reference_wrapper<cl::Option>>{
           inputPaths, outputPaths, expectedPaths, check, print, benchmarkRuns, threads})
    if (flag.getNumOccurrences() && emitPrefix.getNumOccurrences())
      return report("--emit runs nothing, so it cannot go with --" + flag.ArgStr);
  return success();
}

LogicalResult checkFileCounts(const Signature &signature) {
  if (!inputPaths.empty() && inputPaths.size() != signature.arguments.size())
    return report(llvm::formatv("'{0}' takes {1} argument(s), but {2} --input were given",
                                graphPath.getValue(), signature.arguments.size(),
                                inputPaths.size()));
  for (const cl::list<std::string> &paths : {std::cref(outputPaths), std::cref(expectedPaths)})
    if (paths.size() > signature.results.size())
      return report(llvm::formatv("'{0}' has {1} result(s), but {2} --{3} were given",
                                  graphPath.getValue(), signature.results.size(), paths.size(),
                                  paths.ArgStr));
  return success();
}

LogicalResult append(SmallVectorImpl<Array> &arrays, llvm::Expected<Array> array) {
  if (!array)
    return report(array.takeError());
  arrays.push_back(std::move(*array));
  return success();
}

LogicalResult makeRandomInputs(const Signature &signature, SmallVectorImpl<Array> &inputs) {
  if (!seed.getNumOccurrences() && !signature.arguments.empty())
    llvm::WithColor::note() << "no --input was given, so the arguments are random\n";
  std::mt19937_64 generator(seed);
  ArrayRef<std::string> unused = *&shapes;
  for (const ArrayType &argument : signature.arguments) {
    ArrayType type = argument;
    llvm::replace(type.shape, ArrayType::kDynamic, kDefaultDynamicSize);
    if (type.shape != argument.shape && !unused.empty()) {
      const StringRef text = unused.consume_front();
      type.shape.clear();
      bool valid = true;
      for (const StringRef size : llvm::split(text, 'x'))
        valid &= llvm::to_integer(size, type.shape.emplace_back(), 10) && type.shape.back() >= 0;
      if (!valid || !argument.admits(type.shape))
        return report(llvm::formatv("--shape {0} does not fit argument {1}, which is {2}", text,
                                    inputs.size(), argument.str()));
    }
    if (failed(append(inputs, Array::random(type, generator))))
      return failure();
  }
  if (!unused.empty())
    return report("no argument with dynamic sizes is left for --shape " + unused.front());
  return success();
}

LogicalResult readArrays(const Signature &signature, SmallVectorImpl<Array> &inputs,
                         SmallVectorImpl<Array> &expected) {
  for (auto [number, path] : llvm::enumerate(inputPaths))
    if (failed(append(inputs, readArgument(path, signature.arguments[number], number))))
      return failure();
  for (auto [path, type] : llvm::zip_first(expectedPaths, signature.results)) {
    if (failed(append(expected, readNpy(path))))
      return failure();
    expected.back() = expected.back().asSignless(type);
  }
  return inputPaths.empty() ? makeRandomInputs(signature, inputs) : success();
}

/// What rounding explains, given the shortest float that the graph holds.
double defaultTolerance(ModuleOp module) {
  double allowed = 1e-4;
  module.walk([&](Operation *op) {
    for (const Type type : op->getOperandTypes())
      if (const Type element = getElementTypeOrSelf(type); element.isF16() || element.isBF16())
        allowed = std::max(allowed, element.isF16() ? 1e-2 : 5e-2);
  });
  return allowed;
}

LogicalResult match(size_t number, const Array &result, const Array &expected, const Twine &source,
                    double allowed) {
  if (result.getShape() != expected.getShape())
    return report(llvm::formatv("result {0} is {1}, but {2} holds {3}", number,
                                result.getType().str(), source, expected.getType().str()));
  const Difference difference = compare(result, expected);
  const auto brief = [](double value) { return llvm::format("%.2g", value); };
  const auto exact = [](double value) {
    return llvm::format("%.9g", std::isnan(value) ? NAN : value); // A NaN's sign means nothing.
  };
  if (difference.relative <= allowed) {
    llvm::outs() << "result " << number << " matches " << source << ": they differ by "
                 << brief(difference.relative) << " of the largest value\n";
    return success();
  }
  const double got = result.get(difference.index), wanted = expected.get(difference.index);
  raw_ostream &error = llvm::WithColor::error()
                       << "result " << number << " differs from " << source;
  if (std::isfinite(difference.relative))
    error << " by " << brief(difference.relative) << " of the largest value, over the tolerance of "
          << brief(allowed);
  error << ": element " << result.describeIndex(difference.index) << " is " << exact(got)
        << ", not " << exact(wanted) << '\n';
  if (isFused() && std::isfinite(got) && !std::isfinite(wanted))
    llvm::WithColor::note() << "fusion may remove a NaN or an infinity that comes only from a "
                               "hidden value times zero, or from overflow in a 16-bit type; any "
                               "other must stay\n";
  return failure();
}

FailureOr<SmallVector<Array>> call(const Executable &executable, ArrayRef<Array> inputs) {
  auto results = executable.run(inputs);
  if (!results)
    return report("'" + graphPath + "' failed: " + toString(results.takeError()));
  return std::move(*results);
}

/// Times whole calls, from before the first allocation until the results are freed.
LogicalResult benchmark(const Job &job, const Executable &executable, ArrayRef<Array> inputs) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  Job::Traffic before;
  // The first call is not counted. It wakes the threads and fills the pool of buffers.
  for (int run = -1; run < benchmarkRuns; ++run) {
    before = job.getTraffic();
    const Clock::time_point start = Clock::now();
    if (failed(call(executable, inputs)))
      return failure();
    if (run >= 0)
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  llvm::sort(times);
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  llvm::outs() << llvm::format(R"({"median_ms": %.6g, "min_ms": %.6g, "max_ms": %.6g, "runs": %zu)",
                               median, times.front(), times.back(), times.size());
  if (const Job::Traffic after = job.getTraffic(); job.ranks > 1)
    llvm::outs() << R"(, "ranks": )" << job.ranks << R"(, "exchanged_bytes": )"
                 << after.exchanged - before.exchanged << R"(, "gathered_bytes": )"
                 << after.gathered - before.gathered;
  llvm::outs() << "}\n";
  return success();
}

LogicalResult runGraph(const Job &job, ModuleOp module, CompileOptions options) {
  SmallVector<Array> inputs, expected;
  const FailureOr<Signature> signature = Signature::of(module, entry);
  if (failed(signature) || failed(checkFileCounts(*signature)) ||
      failed(readArrays(*signature, inputs, expected)))
    return failure();
  const FailureOr<Executable> executable = Executable::compile(module, options);
  if (failed(executable))
    return failure();
  FailureOr<SmallVector<Array>> results = call(*executable, inputs);
  if (failed(results))
    return failure();
  // Every rank has the whole results. The others only take part in any further calls.
  if (!job.isFirst())
    return benchmarkRuns ? benchmark(job, *executable, inputs) : success();

  for (auto [number, result] : llvm::enumerate(*results)) {
    if (print)
      result.print(llvm::outs() << "result " << number << ": ");
    else if (outputPaths.empty() && expected.empty() && !check && !benchmarkRuns)
      llvm::outs() << "result " << number << ": " << result.getType().str() << '\n';
  }

  bool right = true;
  const double allowed = tolerance.getNumOccurrences() ? tolerance : defaultTolerance(module);
  for (auto [number, array] : llvm::enumerate(expected))
    right &= succeeded(
        match(number, (*results)[number], array, "'" + expectedPaths[number] + "'", allowed));
  if (check) {
    // The reference is the graph as written, on this rank alone, whatever the options say.
    options.pipelineOptions.clear();
    options.fuse = false;
    options.ranks = 1;
    const FailureOr<Executable> plain = Executable::compile(module, options);
    if (failed(plain))
      return failure();
    const auto unfused = call(*plain, inputs);
    if (failed(unfused))
      return failure();
    for (auto [number, array] : llvm::enumerate(*unfused))
      right &= succeeded(match(number, (*results)[number], array, "the unfused graph", allowed));
  }

  // Results that differ are still written, so that they can be looked at.
  SmallVector<OutputFile> files;
  for (size_t number = 0; number < outputPaths.size(); ++number)
    files.push_back({outputPaths[number],
                     [&, number](raw_ostream &stream) { writeNpy(stream, (*results)[number]); }});
  if (failed(report(writeFiles(files))) || !right)
    return failure();
  results->clear();
  return benchmarkRuns ? benchmark(job, *executable, inputs) : success();
}

LogicalResult emitGraph(ModuleOp module, const CompileOptions &options) {
  const FailureOr<CompiledGraph> graph =
      compileAheadOfTime(module, llvm::sys::path::filename(emitPrefix), options);
  if (failed(graph) ||
      failed(report(writeFiles(
          {{emitPrefix + ".o", [&](raw_ostream &stream) { stream << graph->object->getBuffer(); }},
           {emitPrefix + ".h", [&](raw_ostream &stream) { stream << graph->header; }}}))))
    return failure();
  llvm::outs() << "include " << emitPrefix << ".h, and link with: " << emitPrefix << ".o "
               << graph->libraries << '\n';
  return success();
}

LogicalResult runFile(const Job &job, const DialectRegistry &registry) {
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openGraphFile(graphPath, &problem);
  if (!file)
    return report(problem);
  const auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(file), SMLoc());

  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);
  const SourceMgrDiagnosticHandler printer(*sources, &context);
  const DialectAdviser adviser(&context);

  const OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return failure();
  if (module.get().getBody()->empty())
    return report("'" + graphPath + "' is empty: it holds no function");
  if (threads)
    flash_host_set_threads(threads);
  else if (const std::optional<int> fair = job.getFairThreads())
    flash_host_set_threads(*fair);
  const CompileOptions options{.entry = entry,
                               .device = device,
                               .fuse = !noFuse,
                               .optimize = !quick,
                               .ranks = job.ranks,
                               .pipelineOptions = pipelineOptions,
                               .cpu = cpu};
  if (emitPrefix.getNumOccurrences())
    return job.isFirst() ? emitGraph(*module, options) : success();
  return runGraph(job, *module, options);
}

} // namespace

int main(int argc, char **argv) {
  const llvm::InitLLVM llvm(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN); // A write past `ulimit -f` then fails like any other.
  // The BLAS mallocs its packing buffers on each call. By default they would be faulted in anew.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);

  llvm::Expected<Job> job = Job::join();
  if (failed(report(job.takeError())))
    return 1;

  DialectRegistry registry;
  registerEverything(registry);
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, "Compiles a graph and runs it on .npy files\n");
  return job->conclude(failed(checkFlags(*job)) || failed(runFile(*job, registry))) ? 1 : 0;
}
