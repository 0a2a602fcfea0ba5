// mlir-opt with the flash dialect and its passes.
#include "flash/Host/GraphFile.h"
#include "flash/InitAll.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

static int report(const Twine &message) {
  llvm::WithColor::error() << message << '\n';
  return EXIT_FAILURE;
}

int main(int argc, char **argv) {
  const llvm::InitLLVM init(argc, argv);
  DialectRegistry registry;
  flash::registerEverything(registry);
  const auto [inputPath, outputPath] =
      registerAndParseCLIOptions(argc, argv, "Flash's attention compiler\n", registry);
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
  if (failed(MlirOptMain(stream, std::move(input), registry, config))) {
    if (outputPath == "-")
      llvm::outs() << text;
    return EXIT_FAILURE;
  }
  const std::unique_ptr<llvm::ToolOutputFile> output = openOutputFile(outputPath, &problem);
  if (!output)
    return report(problem);
  (output->os() << text).flush();
  if (const std::error_code error = output->os().error()) {
    output->os().clear_error();
    return report("cannot write '" + outputPath + "': " + error.message());
  }
  output->keep();
  return EXIT_SUCCESS;
}
