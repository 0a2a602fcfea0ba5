#include "flash/Support/CommandLine.h"

#include "mlir/Pass/PassRegistry.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"

namespace cl = llvm::cl;

namespace mlir::flash {

void setVersionPrinter(const char *tool) {
  cl::SetVersionPrinter([tool](raw_ostream &os) {
    os << tool << " " FLASH_VERSION " (MLIR " LLVM_VERSION_STRING ")\n";
  });
}

static void printFlashPasses() {
  SmallVector<StringRef> names;
  for (const auto &[name, option] : cl::getRegisteredOptions())
    if (name.starts_with("flash-") && !name.starts_with("flash-host-"))
      names.push_back(name);
  llvm::sort(names);

  llvm::outs() << "USAGE: flash-opt GRAPH [--PASS[=\"OPTION=VALUE ...\"]]... [-o FILE]\n\n";
  for (const StringRef name : names) {
    const PassRegistryEntry *entry = PassInfo::lookup(name);
    if (!entry)
      entry = PassPipelineInfo::lookup(name);
    entry->printHelpStr(/*indent=*/2, /*descIndent=*/36);
  }
  llvm::outs() << "\n--help also lists the stages of the CPU runner, and all of MLIR's flags.\n";
}

void registerFlashHelp() {
  static cl::opt<bool> help("help-flash", cl::desc("List only Flash's passes and their options"),
                            cl::ValueDisallowed, cl::callback([](const bool &) {
                              printFlashPasses();
                              std::exit(EXIT_SUCCESS);
                            }));
}

} // namespace mlir::flash
