#include "flash/Support/OutputFiles.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <unistd.h>

#include <deque>
#include <filesystem>
#include <mutex>

namespace mlir::flash {
namespace {

namespace fs = llvm::sys::fs;
using Path = std::filesystem::path;

std::mutex protectedFilesMutex;
std::vector<const ProtectedFile *> protectedFiles;
std::vector<Path> writtenFiles; ///< Since the first of those came to life.

/// What a path leads to. With neither field set, it is a pipe or a device.
struct Destination {
  /// A regular file, or the place for one. Its last part is no link.
  std::optional<Path> file;
  std::optional<int> descriptor;

  /// A name for whatever is there.
  std::optional<Path> name() const {
    return descriptor ? "/proc/self/fd/" + std::to_string(*descriptor) : file;
  }
};

llvm::Error cannotWrite(llvm::StringRef path, const llvm::Twine &cause) {
  return llvm::createStringError("cannot write '" + path + "': " + cause);
}

llvm::ErrorOr<Destination> follow(const std::string &given) {
  if (given == "-")
    return Destination{.descriptor = STDOUT_FILENO};
  // This also refuses links that form a loop.
  fs::file_status status;
  std::error_code code = fs::status(given, status);
  if (code && code != std::errc::no_such_file_or_directory)
    return code;
  if (fs::is_directory(status))
    return std::make_error_code(std::errc::is_a_directory);

  Path path = std::filesystem::absolute(given, code);
  while (!code && fs::is_symlink_file(path.native())) {
    if (int number = 0; fs::equivalent(path.parent_path().native(), "/proc/self/fd") &&
                        llvm::to_integer(path.filename().native(), number, 10))
      return Destination{.descriptor = number};
    path = path.parent_path() / std::filesystem::read_symlink(path, code);
  }
  if (code)
    return code;
  return fs::is_other(status) ? Destination() : Destination{.file = path};
}

/// Whether these are one file, or would be once it is made.
bool isSameFile(const Path &first, const Path &second) {
  return fs::equivalent(first.native(), second.native()) ||
         (first.filename() == second.filename() &&
          fs::equivalent(first.parent_path().native(), second.parent_path().native()));
}

/// Two descriptors may share a file: how they do is up to whoever opened them.
bool collide(const Destination &first, const Destination &second) {
  return (first.file || second.file) && first.name() && second.name() &&
         isSameFile(*first.name(), *second.name());
}

llvm::Error checkUnprotected(llvm::StringRef path, const Destination &destination) {
  const std::scoped_lock lock(protectedFilesMutex);
  for (const ProtectedFile *other : protectedFiles) {
    const std::string name = other->path == "-" ? "/dev/stdin" : other->path;
    const llvm::ErrorOr<Destination> place = follow(name);
    if (place && collide(destination, *place))
      return cannotWrite(path, "it is also " + other->role);
  }
  for (const Path &written : writtenFiles)
    if (collide(destination, {.file = written}))
      return cannotWrite(path, "it is also an earlier output of this run");
  return llvm::Error::success();
}

llvm::Expected<std::vector<Destination>> findDestinations(llvm::ArrayRef<std::string> paths) {
  std::vector<Destination> destinations;
  for (const std::string &path : paths) {
    const llvm::ErrorOr<Destination> destination = follow(path);
    if (!destination)
      return cannotWrite(path, destination.getError().message());
    for (auto [earlier, earlierPath] : llvm::zip_first(destinations, paths))
      if (collide(*destination, earlier))
        return cannotWrite(path, "it is also the output '" + earlierPath + "'");
    if (llvm::Error error = checkUnprotected(path, *destination))
      return error;
    // Renaming would not ask.
    if (destination->file && fs::exists(path) && !fs::can_write(path))
      return cannotWrite(path, "it is read-only");
    destinations.push_back(*destination);
  }
  return destinations;
}

llvm::Error writeTo(int descriptor, const OutputFile &file) {
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/false);
  file.write(stream);
  stream.flush();
  const std::error_code code = stream.error();
  stream.clear_error();
  return code ? cannotWrite(file.path, code.message()) : llvm::Error::success();
}

llvm::Error writeInPlace(const OutputFile &file, std::optional<int> descriptor) {
  llvm::outs().flush(); // It may lead to the same place.
  if (descriptor)
    return writeTo(*descriptor, file);
  int opened = -1;
  if (const std::error_code code = fs::openFileForWrite(file.path, opened, fs::CD_OpenExisting))
    return cannotWrite(file.path, code.message());
  const llvm::scope_exit closeFile([&] { close(opened); });
  return writeTo(opened, file);
}

/// Makes an empty file to take the place of `target`, with its permissions if it exists.
llvm::Expected<fs::TempFile> createDraft(const Path &target) {
  const Path model = target.parent_path() / "flash-%%%%%%%%.tmp";
  fs::file_status old;
  if (fs::status(target.native(), old))
    return fs::TempFile::create(model.native());
  llvm::Expected<fs::TempFile> draft = fs::TempFile::create(model.native(), fs::owner_all);
  // Not every user may set an owner, and not every file system has permissions.
  if (draft) {
    std::ignore = fs::changeFileOwnership(draft->FD, old.getUser(), old.getGroup());
    std::ignore = fs::setPermissions(draft->FD, old.permissions() & fs::all_all);
  }
  return draft;
}

} // namespace

ProtectedFile::ProtectedFile(std::string path, std::string role)
    : path(std::move(path)), role(std::move(role)) {
  const std::scoped_lock lock(protectedFilesMutex);
  protectedFiles.push_back(this);
}

ProtectedFile::~ProtectedFile() {
  const std::scoped_lock lock(protectedFilesMutex);
  std::erase(protectedFiles, this);
  if (protectedFiles.empty())
    writtenFiles.clear();
}

llvm::Error checkOutputPaths(llvm::ArrayRef<std::string> paths) {
  return findDestinations(paths).takeError();
}

llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files) {
  std::vector<std::string> paths;
  for (const OutputFile &file : files)
    paths.push_back(file.path);
  llvm::Expected<std::vector<Destination>> destinations = findDestinations(paths);
  if (!destinations)
    return destinations.takeError();

  std::deque<std::pair<fs::TempFile, std::string>> drafts;
  const llvm::scope_exit discardDrafts([&] {
    for (auto &[draft, target] : drafts)
      llvm::consumeError(draft.discard());
  });
  for (auto [file, destination] : llvm::zip_equal(files, *destinations)) {
    if (!destination.file)
      continue;
    llvm::Expected<fs::TempFile> draft = createDraft(*destination.file);
    if (!draft)
      return cannotWrite(file.path, toString(draft.takeError()));
    drafts.emplace_back(std::move(*draft), *destination.file);
    if (llvm::Error error = writeTo(drafts.back().first.FD, file))
      return error;
  }

  // What cannot be taken back comes last.
  for (auto [file, destination] : llvm::zip_equal(files, *destinations))
    if (!destination.file)
      if (llvm::Error error = writeInPlace(file, destination.descriptor))
        return error;
  while (!drafts.empty()) {
    auto [draft, target] = std::move(drafts.front());
    drafts.pop_front();
    if (llvm::Error error = draft.keep(target))
      return cannotWrite(target, toString(std::move(error)));
    if (const std::scoped_lock lock(protectedFilesMutex); !protectedFiles.empty())
      writtenFiles.emplace_back(target);
  }
  return llvm::Error::success();
}

} // namespace mlir::flash
