// The processes that mpirun started, of which this is one.
#ifndef FLASH_RUN_JOB_H
#define FLASH_RUN_JOB_H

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
  void *library = nullptr;
  int heldMessages = -1, standardError = -1;
};

} // namespace mlir::flash

#endif // FLASH_RUN_JOB_H
