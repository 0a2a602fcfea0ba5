// mlir-opt with the flash dialect and its passes.
#include "flash/Host/GraphFile.h"
#include "flash/Host/OutputFiles.h"
#include "flash/InitAll.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace mlir;

static int report(const Twine &message) {
  llvm::WithColor::error() << message << '\n';
  return EXIT_FAILURE;
}

/// Says how to convert a graph that is in a dialect we lack. MlirOptMain lets no handler see its
/// diagnostics, so the graph is read once more.
static void printAdvice(StringRef graph, const DialectRegistry &registry) {
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  std::optional<std::string> advice;
  const auto consider = [&](const Twine &message) {
    if (!advice)
      advice = flash::adviseOnDialect(message.str());
  };
  // An unknown op is an error in its custom form, and is read in its generic form.
  const ScopedDiagnosticHandler listener(&context,
                                         [&](Diagnostic &error) { consider(error.str()); });
  Block ops;
  if (succeeded(parseSourceString(graph, &ops, ParserConfig(&context, /*verifyAfterParse=*/false))))
    ops.walk([&](Operation *op) {
      if (!op->isRegistered())
        consider("'" + op->getName().getStringRef() + "'");
    });
  if (advice)
    llvm::WithColor::note() << *advice << '\n';
}

int main(int argc, char **argv) {
  const llvm::InitLLVM init(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN); // A write past `ulimit -f` then fails like any other.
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
  if (failed(MlirOptMain(stream, llvm::MemoryBuffer::getMemBuffer(*input), registry, config))) {
    printAdvice(input->getBuffer(), registry);
    if (outputPath == "-")
      llvm::outs() << text;
    return EXIT_FAILURE;
  }
  if (llvm::Error error =
          flash::writeFiles({{outputPath, [&](raw_ostream &file) { file << text; }}}))
    return report(toString(std::move(error)));
  return EXIT_SUCCESS;
}
