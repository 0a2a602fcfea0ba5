#include "flash/Host/OutputFiles.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::flash {

namespace fs = llvm::sys::fs;

static llvm::Error cannotWrite(llvm::StringRef path, llvm::Error cause) {
  return llvm::createStringError("cannot write '" + path + "': " + toString(std::move(cause)));
}

static llvm::Error writeTo(llvm::raw_fd_ostream &stream, const OutputFile &file) {
  file.write(stream);
  stream.flush();
  const std::error_code code = stream.error();
  stream.clear_error();
  return code ? cannotWrite(file.path, llvm::errorCodeToError(code)) : llvm::Error::success();
}

llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files) {
  std::vector<std::pair<fs::TempFile, std::string>> drafts;
  const llvm::scope_exit discardDrafts([&] {
    for (auto &[draft, target] : drafts)
      llvm::consumeError(draft.discard());
  });

  for (const OutputFile &file : files) {
    // A device or a pipe cannot be replaced, so it is written in place.
    if (file.path == "-" || (fs::exists(file.path) && !fs::is_regular_file(file.path))) {
      std::error_code code;
      llvm::raw_fd_ostream stream(file.path, code);
      if (code)
        return cannotWrite(file.path, llvm::errorCodeToError(code));
      if (llvm::Error error = writeTo(stream, file))
        return error;
      continue;
    }
    // Writing to a link replaces what it points to.
    llvm::SmallString<128> target;
    if (fs::real_path(file.path, target))
      target = file.path;
    auto draft = fs::TempFile::create(target + ".%%%%%%.tmp");
    if (!draft)
      return cannotWrite(file.path, draft.takeError());
    llvm::raw_fd_ostream stream(drafts.emplace_back(std::move(*draft), target).first.FD,
                                /*shouldClose=*/false);
    if (llvm::Error error = writeTo(stream, file))
      return error;
  }

  while (!drafts.empty()) {
    auto [draft, target] = std::move(drafts.front());
    drafts.erase(drafts.begin());
    if (llvm::Error error = draft.keep(target))
      return cannotWrite(target, std::move(error));
  }
  return llvm::Error::success();
}

} // namespace mlir::flash
