#include "Steps.h"

#include "flash/Runner/AheadOfTime.h"
#include "flash/Support/OutputFiles.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace mlir::flash::driver {

std::vector<std::string> getEmittedPaths(const std::string &prefix) {
  return {prefix + ".o", prefix + ".h"};
}

/// An object that only includes our header has the entry's name too, but does not define it.
static bool isOurObject(llvm::MemoryBufferRef file) {
  using llvm::object::SymbolRef;
  const auto object = expectedToOptional(llvm::object::ObjectFile::createObjectFile(file));
  return object && llvm::any_of((*object)->symbols(), [](const SymbolRef &symbol) {
           const auto flags = expectedToOptional(symbol.getFlags());
           return expectedToOptional(symbol.getName()).value_or("").ends_with(kEntrySuffix) &&
                  flags && !(*flags & SymbolRef::SF_Undefined);
         });
}

static bool isOurHeader(llvm::MemoryBufferRef file) {
  return file.getBuffer().starts_with(kHeaderMark);
}

/// The user names neither file in full, and may have one of their own by that name. So only an
/// earlier result of --emit is replaced.
static LogicalResult checkReplaceable(const std::string &path,
                                      bool (*isOurs)(llvm::MemoryBufferRef)) {
  if (!llvm::sys::fs::is_regular_file(path))
    return success();
  const auto old = llvm::MemoryBuffer::getFile(path);
  if (old && ((*old)->getBufferSize() == 0 || isOurs(**old)))
    return success();
  return report("cannot write '" + path +
                "': --emit did not make the file that is there; remove it, or choose another name");
}

LogicalResult emitGraph(ModuleOp module, const std::string &prefix, const CompileOptions &options) {
  const std::vector<std::string> paths = getEmittedPaths(prefix);
  const std::string &object = paths[0], &header = paths[1];
  if (failed(checkReplaceable(object, isOurObject)) ||
      failed(checkReplaceable(header, isOurHeader)))
    return failure();

  const FailureOr<CompiledGraph> graph =
      compileAheadOfTime(module, llvm::sys::path::filename(prefix), options);
  if (failed(graph) ||
      failed(report(
          writeFiles({{object, [&](raw_ostream &stream) { stream << graph->object->getBuffer(); }},
                      {header, [&](raw_ostream &stream) { stream << graph->header; }}}))))
    return failure();
  llvm::outs() << "include " << header << ", and link with: " << object << ' ' << graph->libraries
               << '\n';
  return success();
}

} // namespace mlir::flash::driver
