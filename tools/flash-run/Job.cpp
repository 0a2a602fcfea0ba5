#include "Job.h"

#include "flashrt/flashmpi.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/raw_ostream.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#define FLASHMPI(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace mlir::flash {

/// The first of these variables, which Open MPI's launcher or MPICH's sets; 1 if there is none.
static int readCount(std::initializer_list<const char *> names) {
  for (const char *name : names)
    if (int count = 0; getenv(name) && llvm::to_integer(getenv(name), count, 10) && count > 0)
      return count;
  return 1;
}

llvm::Expected<Job> Job::join() {
  Job job;
  job.ranks = readCount({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"});
  if (job.ranks == 1)
    return job;

  // Compiled graphs find its functions in the process.
  job.library = dlopen(FLASH_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  if (!job.library)
    return llvm::createStringError("running on %d ranks needs Flash built with MPI: %s", job.ranks,
                                   dlerror());
  job.rank = FLASHMPI(job.library, flashmpi_rank)(job.ranks);
  if (job.rank < 0)
    return llvm::createStringError("cannot join the job; is mpirun that of the MPI that Flash was "
                                   "built with? (%s)",
                                   FLASHMPI(job.library, flashmpi_last_error)());
  if (job.isFirst())
    return job;

  job.standardError = dup(STDERR_FILENO);
  job.heldMessages = memfd_create("messages", MFD_CLOEXEC);
  dup2(job.heldMessages, STDERR_FILENO);
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
  return job;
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
  const int neighbours = readCount({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"});
  const int allowed = llvm::hardware_concurrency().compute_thread_count();
  return std::clamp<int>(std::thread::hardware_concurrency() / neighbours, 1, allowed);
}

Job::Traffic Job::getTraffic() const {
  if (!library)
    return {};
  return {FLASHMPI(library, flashmpi_exchanged_bytes)(),
          FLASHMPI(library, flashmpi_gathered_bytes)()};
}

} // namespace mlir::flash
