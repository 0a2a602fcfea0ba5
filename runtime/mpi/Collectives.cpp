#include "flashrt/flashmpi.h"

#include <mpi.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using std::to_string;

/// What a rank is about to do. Leaving is a step too, so it meets the others wherever they wait.
struct Step {
  enum Kind : int64_t { AllToAll, AllGather, AllSum, Finished, Failed };

  Kind kind;
  int64_t piece = 0, sourceRun = 0, targetRun = 0;

  bool operator==(const Step &) const = default;
};

struct Job {
  MPI_Comm communicator = MPI_COMM_NULL;
  int rank = 0, ranks = 0;
  int firstFailed = -1;
  int64_t exchanged = 0, gathered = 0;

  // Plain arrays, since they are still used at exit.
  char whyOver[256] = ""; ///< Once set, which happens on all ranks together, nothing is sent.
  char lastError[512] = "";
} job;

void check(int status) {
  if (status == MPI_SUCCESS)
    return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, text, &length);
  // This rank alone may know, and can no longer tell the others. Its exit will end the job.
  std::snprintf(job.whyOver, sizeof job.whyOver, "MPI failed: %.200s", text);
  job.communicator = MPI_COMM_NULL;
  throw std::runtime_error(job.whyOver);
}

void adopt(MPI_Comm communicator) {
  check(MPI_Comm_dup(communicator, &job.communicator));
  check(MPI_Comm_set_errhandler(job.communicator, MPI_ERRORS_RETURN));
  check(MPI_Comm_rank(job.communicator, &job.rank));
  check(MPI_Comm_size(job.communicator, &job.ranks));
}

void stop() {
  flashmpi_conclude(0);
  if (job.communicator != MPI_COMM_NULL)
    MPI_Finalize();
}

void start() {
  if (job.ranks != 0)
    return;
  int isStarted = 0, isStopped = 0, threading = 0;
  MPI_Initialized(&isStarted);
  MPI_Finalized(&isStopped);
  if (isStopped)
    throw std::runtime_error("MPI has been finalized");
  if (!isStarted) {
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
    std::atexit(stop);
  }
  adopt(MPI_COMM_WORLD);
}

void join(int ranks) {
  start();
  if (ranks != job.ranks)
    throw std::runtime_error("the program was compiled for " + to_string(ranks) +
                             " ranks, but was started with " + to_string(job.ranks));
}

/// Ends the job unless all ranks are at this step, and it is one that continues.
void compareSteps(const Step &mine) {
  std::vector<Step> steps(job.ranks);
  check(MPI_Allgather(&mine, sizeof mine, MPI_BYTE, steps.data(), sizeof mine, MPI_BYTE,
                      job.communicator));
  const auto findRank = [&](auto holds) {
    const auto found = std::ranges::find_if(steps, holds);
    return found == steps.end() ? -1 : static_cast<int>(found - steps.begin());
  };
  job.firstFailed = findRank([](const Step &step) { return step.kind == Step::Failed; });
  const int finished = findRank([](const Step &step) { return step.kind == Step::Finished; });
  const int odd = findRank([&](const Step &step) { return step != steps[0]; });

  std::string why;
  if (job.firstFailed >= 0)
    why = "rank " + to_string(job.firstFailed) + " has failed";
  else if (finished >= 0)
    why = "rank " + to_string(finished) + " has stopped";
  else if (odd >= 0)
    why = "ranks 0 and " + to_string(odd) + " differ in shapes or in program, and would send " +
          to_string(steps[0].piece) + " and " + to_string(steps[odd].piece) + " bytes";
  std::snprintf(job.whyOver, sizeof job.whyOver, "%s", why.c_str());
}

/// Returns once all ranks are ready for the collective, and whether it has anything to send.
bool agreeOn(int ranks, const Step &step) {
  join(ranks);
  if (!*job.whyOver)
    compareSteps(step);
  if (*job.whyOver)
    throw std::runtime_error(job.whyOver);
  if (step.piece == 0)
    return false;
  for (const int64_t run : {step.sourceRun, step.targetRun})
    if (step.piece < 0 || run <= 0 || step.piece % run != 0)
      throw std::runtime_error("a piece of " + to_string(step.piece) +
                               " bytes is not made of runs of " + to_string(run));
  return true;
}

/// A piece as contiguous bytes. Every collective sends and receives this one type: Open MPI 4.1
/// scrambles an all-to-all whose two types differ when it uses Bruck's algorithm, as it does from
/// 16 ranks on. So it is we who take interleaved pieces apart, and not a strided type.
class PieceType {
public:
  explicit PieceType(int64_t piece) {
    // MPI counts in ints, so a long piece is made of larger units.
    int64_t unit = 1;
    while (piece / unit > INT_MAX && piece % (2 * unit) == 0)
      unit *= 2;
    if (std::max(unit, piece / unit) > INT_MAX)
      throw std::runtime_error("MPI cannot describe a piece of " + to_string(piece) + " bytes");
    MPI_Datatype units = MPI_DATATYPE_NULL;
    check(MPI_Type_contiguous(unit, MPI_BYTE, &units));
    check(MPI_Type_contiguous(piece / unit, units, &type));
    check(MPI_Type_commit(&type));
    MPI_Type_free(&units);
  }
  PieceType(const PieceType &) = delete;
  PieceType &operator=(const PieceType &) = delete;
  ~PieceType() { MPI_Type_free(&type); }

  operator MPI_Datatype() const { return type; }

private:
  MPI_Datatype type = MPI_DATATYPE_NULL;
};

/// Room for every rank's piece, unless the step's buffers hold the pieces end to end as it is. Take
/// it before agreeing on the step: a rank that has no memory then leaves no other one waiting.
std::unique_ptr<char[]> allocateStaging(int ranks, const Step &step) {
  join(ranks);
  if (step.piece <= 0 || (step.sourceRun == step.piece && step.targetRun == step.piece))
    return nullptr;
  std::unique_ptr<char[]> staging(
      step.piece <= INT64_MAX / ranks ? new (std::nothrow) char[ranks * step.piece] : nullptr);
  if (!staging)
    throw std::runtime_error("there is no memory for " + to_string(ranks) + " pieces of " +
                             to_string(step.piece) + " bytes");
  return staging;
}

/// Transposes a matrix whose elements are runs of bytes. Interleaved pieces are a matrix with one
/// column for each rank, and pieces that lie end to end one with a row for each.
void transposeRuns(const void *from, void *to, int64_t rows, int64_t columns, int64_t run) {
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      std::memcpy(static_cast<char *>(to) + (column * rows + row) * run,
                  static_cast<const char *>(from) + (row * columns + column) * run, run);
}

/// Nothing is thrown across the interface.
template <typename Body>
int32_t guarded(Body body) {
  try {
    body();
    return 0;
  } catch (const std::exception &error) {
    std::snprintf(job.lastError, sizeof job.lastError, "%s", error.what());
    return -1;
  }
}

} // namespace

int32_t flashmpi_use_communicator(int32_t communicator) {
  return guarded([&] {
    int isStarted = 0;
    MPI_Initialized(&isStarted);
    if (!isStarted || job.ranks != 0)
      throw std::runtime_error("a communicator is given after MPI_Init, and before other calls");
    adopt(MPI_Comm_f2c(communicator));
  });
}

int32_t flashmpi_ranks(void) { return guarded(start) < 0 ? -1 : job.ranks; }

int32_t flashmpi_rank(int32_t ranks) {
  return guarded([&] { join(ranks); }) < 0 ? -1 : job.rank;
}

int32_t flashmpi_all_to_all(int32_t ranks, const void *source, void *target, int64_t piece,
                            int64_t sourceRun, int64_t targetRun) {
  return guarded([&] {
    const Step step{Step::AllToAll, piece, sourceRun, targetRun};
    const std::unique_ptr<char[]> staging = allocateStaging(ranks, step);
    if (!agreeOn(ranks, step))
      return;
    // What is sent waits in whichever of the two buffers does not receive.
    const bool interleaves = targetRun != piece;
    void *received = interleaves ? staging.get() : target;
    const void *sent = source;
    if (sourceRun != piece) {
      void *spare = interleaves ? target : staging.get();
      transposeRuns(source, spare, piece / sourceRun, ranks, sourceRun);
      sent = spare;
    }
    const PieceType type(piece);
    check(MPI_Alltoall(sent, 1, type, received, 1, type, job.communicator));
    if (interleaves)
      transposeRuns(received, target, ranks, piece / targetRun, targetRun);
    job.exchanged += (ranks - 1) * piece;
  });
}

int32_t flashmpi_all_gather(int32_t ranks, const void *source, void *target, int64_t piece,
                            int64_t targetRun) {
  return guarded([&] {
    const Step step{Step::AllGather, piece, piece, targetRun};
    const std::unique_ptr<char[]> staging = allocateStaging(ranks, step);
    if (!agreeOn(ranks, step))
      return;
    const PieceType type(piece);
    check(MPI_Allgather(source, 1, type, staging ? staging.get() : target, 1, type,
                        job.communicator));
    if (staging)
      transposeRuns(staging.get(), target, ranks, piece / targetRun, targetRun);
    job.gathered += (ranks - 1) * piece;
  });
}

int32_t flashmpi_all_sum(int32_t ranks, const float *source, float *target, int64_t piece) {
  return guarded([&] {
    if (!agreeOn(ranks, {Step::AllSum, piece, sizeof(float), sizeof(float)}))
      return;
    const int64_t count = piece / sizeof(float);
    for (int64_t done = 0; done < count; done += INT_MAX)
      check(MPI_Allreduce(source + done, target + done, std::min<int64_t>(count - done, INT_MAX),
                          MPI_FLOAT, MPI_SUM, job.communicator));
  });
}

int32_t flashmpi_conclude(int32_t failed) {
  guarded([&] {
    start();
    if (!*job.whyOver)
      compareSteps({failed ? Step::Failed : Step::Finished});
  });
  return job.firstFailed;
}

const char *flashmpi_last_error(void) { return job.lastError; }
int64_t flashmpi_exchanged_bytes(void) { return job.exchanged; }
int64_t flashmpi_gathered_bytes(void) { return job.gathered; }
