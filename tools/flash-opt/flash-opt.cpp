// mlir-opt with the flash dialect and its passes.
#include "flash/InitAll.h"
#include "flash/Support/CommandLine.h"
#include "flash/Support/GraphFile.h"
#include "flash/Support/OutputFiles.h"
#include "flash/Support/WeightsFile.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace mlir;

static int report(const Twine &message) {
  llvm::WithColor::error() << message << '\n';
  return EXIT_FAILURE;
}

namespace {

struct MapWeights : PassWrapper<MapWeights, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(MapWeights)

  void runOnOperation() override {
    if (auto module = dyn_cast<ModuleOp>(getOperation());
        module && failed(flash::mapWeights(module)))
      signalPassFailure();
  }
};

} // namespace

/// Whatever the passes are, they see the weights, and the output holds them.
static MlirOptMainConfig withWeights(const MlirOptMainConfig &given) {
  return MlirOptMainConfig(given).setPassPipelineSetupFn([given](PassManager &pm) {
    pm.addPass(std::make_unique<MapWeights>());
    const LogicalResult result = given.setupPassPipeline(pm);
    pm.addPass(std::make_unique<MapWeights>()); // --pass-pipeline discards the first.
    return result;
  });
}

int main(int argc, char **argv) {
  const llvm::InitLLVM init(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN); // A write past `ulimit -f` then fails like any other.
  DialectRegistry registry;
  flash::registerEverything(registry);
  flash::setVersionPrinter("flash-opt");
  flash::registerFlashHelp();
  const auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "Flash's attention compiler. --help-flash lists its own passes alone.\n",
      registry);
  const MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();

  std::string problem;
  const bool onlyLists = config.shouldShowDialects() || config.shouldListPasses();
  auto input =
      onlyLists ? llvm::MemoryBuffer::getMemBuffer("") : flash::openGraphFile(inputPath, &problem);
  if (!input)
    return report(problem);

  // Nothing is written unless all goes well, so a failure spares an older file of that name.
  std::string text;
  llvm::raw_string_ostream stream(text);
  const LogicalResult result = [&] {
    // The result may replace the graph, but a report may replace neither.
    const flash::ProtectedFile graph(inputPath, "the graph");
    const flash::ProtectedFile output(outputPath == "-" ? "/dev/stdout" : outputPath, "the output");
    if (const StringRef reproducer = config.getReproducerFilename(); !reproducer.empty())
      if (llvm::Error error = flash::checkOutputPaths(reproducer.str()))
        return failure(report(toString(std::move(error))));
    const bool namesWeights = input->getBuffer().contains(flash::kWeightsAttrName);
    return MlirOptMain(stream, llvm::MemoryBuffer::getMemBuffer(*input), registry,
                       namesWeights ? withWeights(config) : config);
  }();
  if (failed(result)) {
    // MlirOptMain lets no handler see its diagnostics, so the graph is read once more.
    if (const auto advice = flash::adviseOnGraph(input->getBuffer(), registry))
      llvm::WithColor::note() << *advice << '\n';
    if (outputPath == "-")
      llvm::outs() << text;
    return EXIT_FAILURE;
  }
  if (llvm::Error error =
          flash::writeFiles({{outputPath, [&](raw_ostream &file) { file << text; }}}))
    return report(toString(std::move(error)));
  return EXIT_SUCCESS;
}
