// Runs each pass that is named on standard input, alone, on each piece of valid IR below a folder.
// A pass must leave valid IR, or fail with an error; it must not crash, hang or fail in silence.
#include "flash/InitAll.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cstring>
#include <iostream>
#include <iterator>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace mlir;

namespace {

struct Piece {
  std::string place;
  OwningOpRef<ModuleOp> module;
};

/// Adds the parts of a file that parse and verify, cutting where split-file and mlir-opt would.
void addPieces(const std::string &path, MLIRContext &context, std::vector<Piece> &pieces) {
  const ScopedDiagnosticHandler quiet(&context, [](Diagnostic &) {});
  const auto file = cantFail(errorOrToExpected(llvm::MemoryBuffer::getFile(path)));
  std::string text;
  int number = 0, first = 1;
  auto cut = [&] {
    auto module = parseSourceString<ModuleOp>(text, &context, path);
    if (module && !module->getBody()->empty())
      pieces.push_back({path + ":" + std::to_string(first), std::move(module)});
    text.clear();
    first = number + 1;
  };
  for (const StringRef line : llvm::split(file->getBuffer(), '\n')) {
    ++number;
    if (line.starts_with("// -----") || line.starts_with("//--- ") || line.starts_with("#--- "))
      cut();
    else
      text += line.str() + '\n';
  }
  cut();
}

/// What is wrong with the pass's behaviour, if anything.
std::string findFault(StringRef name, ModuleOp module) {
  std::string error;
  const ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      error = diagnostic.str();
  });
  PassManager pm(module.getContext(), ModuleOp::getOperationName(), PassManager::Nesting::Implicit);
  pm.enableVerifier(false);
  const PassRegistryEntry *entry = PassInfo::lookup(name);
  if (!entry)
    entry = PassPipelineInfo::lookup(name);
  if (!entry || failed(entry->addToPipeline(pm, "", [](const Twine &) { return failure(); })))
    return "cannot be added to a pipeline";
  if (failed(pm.run(module)))
    return error.empty() ? "fails without an error" : "";
  return failed(verify(module)) ? "leaves invalid IR: " + error : "";
}

/// A child process has a copy of the module to change, and can crash alone.
bool behaves(StringRef name, const Piece &piece) {
  auto complain = [&](const Twine &fault) {
    llvm::outs() << piece.place << ": --" << name << " " << fault << '\n';
    llvm::outs().flush();
  };
  const pid_t child = fork();
  if (child == 0) {
    const rlimit seconds = {60, 60};
    setrlimit(RLIMIT_CPU, &seconds);
    const std::string fault = findFault(name, *piece.module);
    if (!fault.empty())
      complain(fault);
    _exit(!fault.empty());
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child)
    llvm::reportFatalUsageError("cannot start a process");
  if (WIFSIGNALED(status))
    complain("dies: " + Twine(strsignal(WTERMSIG(status))));
  return status == 0;
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 2)
    llvm::reportFatalUsageError("usage: flash-every-pass FOLDER < NAMES");
  DialectRegistry registry;
  flash::registerEverything(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();

  std::vector<Piece> pieces;
  std::error_code error;
  for (llvm::sys::fs::recursive_directory_iterator file(argv[1], error), end; file != end && !error;
       file.increment(error))
    if (file->path().ends_with(".mlir") || file->path().ends_with(".test"))
      addPieces(file->path(), context, pieces);
  if (error)
    llvm::reportFatalUsageError(Twine(argv[1]) + ": " + error.message());

  const std::vector<std::string> names(std::istream_iterator<std::string>(std::cin), {});
  int faults = 0;
  for (const std::string &name : names)
    for (const Piece &piece : pieces)
      faults += !behaves(name, piece);
  llvm::outs() << names.size() << " passes on " << pieces.size() << " modules: " << faults
               << " faults\n";
  return faults != 0;
}
