#include "flash/Runner/Job.h"

#include "flashrt/flashmpi.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/raw_ostream.h"
#include "llvm/Support/xxhash.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <thread>

#define FLASHMPI(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace mlir::flash {

/// The value of the first of these variables that holds a count.
static std::optional<int> readCount(std::initializer_list<const char *> names) {
  for (const char *name : names)
    if (int count = 0; getenv(name) && llvm::to_integer(getenv(name), count, 10) && count > 0)
      return count;
  return std::nullopt;
}

/// How many ranks the launcher started; nothing if only MPI can tell.
static std::optional<int> readRanks() {
  // Open MPI's launcher sets the first. MPICH's, and srun with PMI-2, set the second.
  if (const std::optional<int> ranks = readCount({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}))
    return ranks;
  // PMIx itself has no such variable.
  return getenv("PMIX_RANK") ? readCount({"SLURM_STEP_NUM_TASKS"}) : 1;
}

static uint64_t digestMachineName() {
  char name[HOST_NAME_MAX + 1] = "";
  gethostname(name, HOST_NAME_MAX);
  return llvm::xxh3_64bits(llvm::StringRef(name));
}

llvm::Expected<Job> Job::join() {
  Job job;
  const std::optional<int> announced = readRanks();
  if (announced == 1)
    return job;

  // Compiled graphs find its functions in the process.
  job.library = dlopen(FLASH_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  if (!job.library)
    return llvm::createStringError("running on several ranks needs Flash built with MPI: %s",
                                   dlerror());
  const auto cannotJoin = [](const char *cause) {
    return llvm::createStringError("cannot join the job; does the launcher suit the MPI that Flash "
                                   "was built with? (%s)",
                                   cause);
  };
  job.ranks = announced ? *announced : FLASHMPI(job.library, flashmpi_ranks)();
  job.rank = job.ranks < 0 ? -1 : FLASHMPI(job.library, flashmpi_rank)(job.ranks);
  if (job.rank < 0)
    return cannotJoin(FLASHMPI(job.library, flashmpi_last_error)());
  if (job.ranks == 1 && readCount({"PMIX_RANK"}))
    return cannotJoin("PMIX_RANK is not 0, but MPI finds no other rank");

  const uint64_t machine = digestMachineName();
  llvm::Expected<std::vector<uint64_t>> machines = job.gather(machine);
  if (!machines)
    return machines.takeError();
  job.ranksOnThisMachine = llvm::count(*machines, machine);
  if (job.isFirst())
    return job;

  job.standardError = dup(STDERR_FILENO);
  job.heldMessages = memfd_create("messages", MFD_CLOEXEC);
  dup2(job.heldMessages, STDERR_FILENO);
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
  return job;
}

llvm::Expected<std::vector<uint64_t>> Job::gather(llvm::ArrayRef<uint64_t> words) const {
  std::vector<uint64_t> all(ranks * words.size());
  const int64_t bytes = words.size() * sizeof(uint64_t);
  if (FLASHMPI(library, flashmpi_all_gather)(ranks, words.data(), all.data(), bytes, bytes) < 0)
    return llvm::createStringError("the ranks cannot work together: %s",
                                   FLASHMPI(library, flashmpi_last_error)());
  return all;
}

llvm::Error Job::checkSame(llvm::ArrayRef<Given> given) const {
  if (!library)
    return llvm::Error::success();
  std::vector<uint64_t> digests;
  for (const Given &each : given)
    digests.push_back(llvm::xxh3_64bits(each.contents));
  llvm::Expected<std::vector<uint64_t>> all = gather(digests);
  if (!all)
    return all.takeError();
  for (auto [index, digest] : llvm::enumerate(*all))
    if (const size_t which = index % given.size(); digest != (*all)[which])
      return llvm::createStringError("ranks 0 and %zu differ in %s; every rank needs the same "
                                     "graph, options and inputs",
                                     index / given.size(), given[which].name.c_str());
  return llvm::Error::success();
}

bool Job::conclude(bool failed) const {
  if (!library)
    return failed;
  llvm::outs().flush();
  const int firstFailed = FLASHMPI(library, flashmpi_conclude)(failed);
  if (isFirst() || firstFailed != rank)
    return failed || firstFailed >= 0;

  dup2(standardError, STDERR_FILENO);
  const off_t size = lseek(heldMessages, 0, SEEK_CUR);
  if (const auto held = llvm::MemoryBuffer::getOpenFileSlice(heldMessages, "", size, 0))
    llvm::errs() << ("rank " + llvm::Twine(rank) + ": " + (*held)->getBuffer()).str();
  return true;
}

std::optional<int> Job::getFairThreads() const {
  if (!library || getenv("OMP_NUM_THREADS"))
    return std::nullopt;
  const int allowed = llvm::hardware_concurrency().compute_thread_count();
  return std::clamp<int>(std::thread::hardware_concurrency() / ranksOnThisMachine, 1, allowed);
}

Job::Traffic Job::getTraffic() const {
  if (!library)
    return {};
  return {FLASHMPI(library, flashmpi_exchanged_bytes)(),
          FLASHMPI(library, flashmpi_gathered_bytes)()};
}

} // namespace mlir::flash
