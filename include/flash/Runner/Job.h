// The processes that mpirun or srun started, of which this is one.
#ifndef FLASH_RUNNER_JOB_H
#define FLASH_RUNNER_JOB_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <optional>

namespace mlir::flash {

/// Every rank computes, and the first speaks for all. A process on its own never loads MPI.
class Job {
public:
  /// Finds the other ranks. From now on, only what the first prints is shown.
  static llvm::Expected<Job> join();

  /// Tells the others how this rank fared, and returns whether any failed. If this one was the
  /// first to, what it has printed is shown after all.
  bool conclude(bool failed) const;

  /// Something that a rank was given. `name` completes "ranks 0 and 1 differ in ...".
  struct Given {
    std::string name;
    llvm::StringRef contents;
  };

  /// Fails on every rank unless all have the same contents. Only digests are sent.
  llvm::Error checkSame(llvm::ArrayRef<Given> given) const;

  bool isFirst() const { return rank == 0; }

  /// This rank's part of its machine's cores, where ranks would otherwise compete for them.
  std::optional<int> getFairThreads() const;

  /// The bytes that this rank has sent so far.
  struct Traffic {
    int64_t exchanged = 0, gathered = 0;
  };
  Traffic getTraffic() const;

  int rank = 0, ranks = 1;

private:
  /// Every rank's `words`, in the order of the ranks.
  llvm::Expected<std::vector<uint64_t>> gather(llvm::ArrayRef<uint64_t> words) const;

  void *library = nullptr;
  int ranksOnThisMachine = 1;
  int heldMessages = -1, standardError = -1;
};

} // namespace mlir::flash

#endif // FLASH_RUNNER_JOB_H
