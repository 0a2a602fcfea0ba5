#include "flash/Runner/AheadOfTime.h"

#include "CHeader.h"
#include "CodeGenerator.h"
#include "Entry.h"
#include "Weights.h"

#include "flash/Dialect/Marks.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::flash {

/// Defines the weights as strings of bytes, which the code generator copies without a look.
static void embedWeights(llvm::Module &module, ArrayRef<runner::Weight> weights) {
  for (const auto &[name, bytes] : weights) {
    llvm::GlobalVariable *global = module.getGlobalVariable(name);
    global->setInitializer(llvm::ConstantDataArray::getString(
        module.getContext(), StringRef(bytes.data(), bytes.size()), /*AddNull=*/false));
    global->setLinkage(llvm::GlobalValue::PrivateLinkage);
    global->setAlignment(llvm::Align(64));
    // Large data is linked last, where it cannot push the program's own beyond 32-bit offsets.
    global->setCodeModel(llvm::CodeModel::Large);
  }
}

FailureOr<CompiledGraph> compileAheadOfTime(ModuleOp module, StringRef name,
                                            const CompileOptions &options) {
  const Location nowhere = UnknownLoc::get(module.getContext());
  if (name.empty() || llvm::isDigit(name[0]) ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return emitError(nowhere) << "the name '" << name << "' is not a C identifier";
  const FailureOr<runner::LoweredGraph> graph = runner::lowerGraph(module, options);
  if (failed(graph))
    return failure();
  const auto &[lowered, signature] = *graph;

  const SmallVector<runner::Weight> weights = runner::detachWeights(*lowered);
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> translated = runner::translateGraph(*lowered, context);
  if (!translated)
    return failure();
  embedWeights(*translated, weights);

  // Several graphs can share a program, because each exports only symbols that start with its name.
  const bool standsAlone = !translated->getFunction("flash_host_multiply");
  for (llvm::Function &function : *translated) {
    if (function.getName() == runner::kWordsEntryName)
      function.setName(name + kEntrySuffix);
    else if (!function.isDeclaration())
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
    else if (standsAlone && function.getName().starts_with("flash_host_"))
      function.setName((name + function.getName().drop_front(strlen("flash"))).str());
  }

  auto object = runner::generateObject(*translated, options.cpu, options.optimize);
  if (!object)
    return emitError(nowhere) << toString(object.takeError());
  std::string libraries = standsAlone ? "-lflashrt -lm" : "-lflashhost -lflashrt -lm";
  const bool hasRanks = (*lowered)->hasAttr(kRanksAttrName);
  if (hasRanks)
    libraries.insert(0, "-lflashmpi ");
  const StringRef processor = options.cpu == "native" ? llvm::sys::getHostCPUName() : options.cpu;
  return CompiledGraph{
      std::move(*object),
      runner::writeHeader(signature, {name, processor, libraries, standsAlone, hasRanks}),
      libraries};
}

} // namespace mlir::flash
