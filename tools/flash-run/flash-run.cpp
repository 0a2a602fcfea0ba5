// Compiles a graph and runs it on .npy files.
#include "flash/InitAll.h"
#include "flash/Runner/Driver.h"
#include "flash/Support/CommandLine.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

#include <malloc.h>

#include <csignal>

using namespace mlir;
using namespace mlir::flash;
namespace cl = llvm::cl;

namespace {

// libLLVM registers thousands of options, --threads among them. This runs before ours are made.
[[maybe_unused]] const bool forgotLLVMOptions = (cl::ResetCommandLineParser(), true);

cl::OptionCategory category("flash-run options");

cl::opt<std::string> graphPath(cl::Positional, cl::Required,
                               cl::desc("<graph.mlir, an export's folder, or - for stdin>"),
                               cl::cat(category));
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
cl::opt<double> absoluteTolerance("atol", cl::cat(category),
                                  cl::desc("Also allow any difference up to this (default: 0)"));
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

template <typename T>
std::optional<T> ifGiven(const cl::opt<T> &flag) {
  return flag.getNumOccurrences() ? std::optional<T>(flag.getValue()) : std::nullopt;
}

RunOptions getOptions(int ranks) {
  return {.graph = graphPath,
          .inputs = *&inputPaths,
          .outputs = *&outputPaths,
          .expected = *&expectedPaths,
          .shapes = *&shapes,
          .check = check,
          .print = print,
          .tolerance = ifGiven(tolerance),
          .absoluteTolerance = absoluteTolerance,
          .seed = ifGiven(seed),
          .threads = ifGiven(threads),
          .benchmarkRuns = ifGiven(benchmarkRuns),
          .emit = ifGiven(emitPrefix),
          .compile = {.entry = entry,
                      .device = device,
                      .fuse = !noFuse,
                      .optimize = !quick,
                      .ranks = ranks,
                      .pipelineOptions = pipelineOptions,
                      .cpu = cpu}};
}

} // namespace

int main(int argc, char **argv) {
  const llvm::InitLLVM llvm(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN); // A write past `ulimit -f` then fails like any other.
  // The BLAS mallocs its packing buffers on each call. By default they would be faulted in anew.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);

  llvm::Expected<Job> job = Job::join();
  if (!job) {
    llvm::WithColor::error() << toString(job.takeError()) << '\n';
    return EXIT_FAILURE;
  }

  DialectRegistry registry;
  registerEverything(registry);
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  setVersionPrinter("flash-run");
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, "Compiles a graph and runs it on .npy files\n");
  const LogicalResult result = runGraphFile(*job, getOptions(job->ranks), registry);
  return job->conclude(failed(result)) ? EXIT_FAILURE : EXIT_SUCCESS;
}
