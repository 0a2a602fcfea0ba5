// GNU's OpenMP keeps a pool for each thread that starts parallel regions, and ignores fork(). In
// the child, the thread that forked still has its pool but not the pool's threads, and would wait
// for them forever. A new thread gets a new pool, so in a child a deputy starts that thread's
// regions. LLVM's OpenMP rebuilds its pool by itself.
#include "cpu/Threads.h"

#include <condition_variable>
#include <fstream>
#include <mutex>
#include <omp.h>
#include <pthread.h>
#include <sstream>
#include <string>
#include <thread>
#include <unistd.h>

namespace flashrt::cpu {
namespace {

#ifdef KMP_VERSION_MAJOR
constexpr bool poolSurvivesFork = true;

/// By default LLVM's threads spin for 200 ms after a region, on cores that a host with threads of
/// its own, such as XLA, needs next. The regions started while this lives spin for 1 ms, which
/// still bridges the gaps in a compiled graph. A setting other than 200 is the user's, and stays.
class BriefSpin {
public:
  BriefSpin() {
    if (isDefault)
      kmp_set_blocktime(1);
  }
  ~BriefSpin() {
    if (isDefault)
      kmp_set_blocktime(defaultMilliseconds);
  }

private:
  static constexpr int defaultMilliseconds = 200;
  const bool isDefault = kmp_get_blocktime() == defaultMilliseconds;
};
#else
constexpr bool poolSurvivesFork = false;

struct BriefSpin {}; // GNU's threads spin for a few milliseconds.
#endif

/// A thread that does what one other asks, for as long as the process lives.
class Deputy {
public:
  Deputy() {
    std::thread([this] { serve(); }).detach();
  }

  void run(const std::function<void()> &newTask) {
    std::unique_lock lock(mutex);
    task = &newTask;
    changed.notify_one();
    changed.wait(lock, [&] { return !task; });
  }

private:
  [[noreturn]] void serve() {
    for (std::unique_lock lock(mutex);; task = nullptr, changed.notify_one()) {
      changed.wait(lock, [&] { return task; });
      (*task)();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  const std::function<void()> *task = nullptr;
};

/// Whether the process was forked before its first call here, which no handler could see. Linux
/// says so in the ninth field of this file; the second is a name that may hold anything.
bool startedAsFork() {
  constexpr unsigned forkedWithoutExec = 0x40; // PF_FORKNOEXEC
  std::string line, skipped;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 3; field < 9; ++field)
    fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & forkedWithoutExec) != 0;
}

bool forkedLater = false;
Deputy *deputy = nullptr; // Never freed, since its thread never ends.

void noteFork() {
  forkedLater = true;
  deputy = nullptr; // Its thread stayed with the parent.
}

/// The thread that forked is the child's first.
bool mayHaveLostPool() {
  static const bool forkedEarlier = (pthread_atfork(nullptr, nullptr, noteFork), startedAsFork());
  return (forkedEarlier || forkedLater) && gettid() == getpid();
}

} // namespace

int defaultThreadCount() { return omp_get_max_threads(); }

void runOnThreads(int count, const std::function<void()> &work) {
  if (count == 1)
    return work();
  const auto region = [&] {
    [[maybe_unused]] const BriefSpin spin;
#pragma omp parallel num_threads(count)
    work();
  };
  if (poolSurvivesFork || omp_in_parallel() || !mayHaveLostPool())
    return region();
  if (!deputy)
    deputy = new Deputy;
  deputy->run(region);
}

} // namespace flashrt::cpu
