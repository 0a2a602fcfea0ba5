#include "flash/Support/GraphFile.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Regex.h"

namespace mlir::flash {

std::unique_ptr<llvm::MemoryBuffer> openGraphFile(StringRef path, std::string *error) {
  // Weights in bytecode are used where they lie, and ask for up to this alignment.
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path, /*IsText=*/false,
                                                 /*RequiresNullTerminator=*/true, llvm::Align(64));
  if (!file) {
    *error = ("cannot read '" + path + "': " + file.getError().message()).str();
    return nullptr;
  }

  // MLIR's parser takes CRLF as it is.
  StringRef text = (*file)->getBuffer();
  const ArrayRef<char> bytes(text.data(), text.size());
  std::string converted;
  if (llvm::hasUTF16ByteOrderMark(bytes) && llvm::convertUTF16ToUTF8String(bytes, converted))
    text = converted;
  else if (!text.consume_front("\xEF\xBB\xBF"))
    return std::move(*file);
  return llvm::MemoryBuffer::getMemBufferCopy(text, (*file)->getBufferIdentifier());
}

/// The advice for the dialect that `message` names, if there is any.
static std::optional<std::string> adviseOnDialect(StringRef message) {
  static constexpr const char *kExport = "flash-export IN.mlir -o FOLDER";
  static constexpr std::pair<const char *, const char *> kCommands[] = {
      {"torch",
       "torch-mlir-opt --torch-backend-to-linalg-on-tensors-backend-pipeline IN.mlir -o OUT.mlir"},
      {"stablehlo", kExport},
      {"chlo", kExport},
      {"vhlo", kExport}};
  for (auto [dialect, command] : kCommands)
    if (llvm::Regex(std::string("[`'\"!#]") + dialect + "['\".<]").match(message))
      return std::string("this graph is still in the ") + dialect +
             " dialect; convert it with: " + command;
  return std::nullopt;
}

std::optional<std::string> adviseOnGraph(StringRef graph, const DialectRegistry &registry) {
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  std::optional<std::string> advice;
  const auto consider = [&](const Twine &message) {
    if (!advice)
      advice = adviseOnDialect(message.str());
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
  return advice;
}

DialectAdviser::DialectAdviser(MLIRContext *context)
    : ScopedDiagnosticHandler(context, [context](Diagnostic &diagnostic) {
        if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
          if (const auto advice = adviseOnDialect(diagnostic.str()))
            diagnostic.attachNote(UnknownLoc::get(context)) << *advice;
        return failure(); // The next handler prints it.
      }) {}

} // namespace mlir::flash
