// Checks for how long LLVM's OpenMP threads are told to spin after a region of ours.
#include "cpu/Threads.h"

#include <atomic>
#include <cstdio>
#include <omp.h>

#ifdef KMP_VERSION_MAJOR
namespace {

/// Whether both threads get `inside` milliseconds, and the caller keeps its `setting`.
bool spinsFor(int setting, int inside) {
  kmp_set_blocktime(setting);
  std::atomic<int> agreeing = 0;
  flashrt::cpu::runOnThreads(2, [&] { agreeing += kmp_get_blocktime() == inside; });
  std::printf("set to %d: %d threads had %d, and the caller then had %d\n", setting,
              agreeing.load(), inside, kmp_get_blocktime());
  return agreeing == 2 && kmp_get_blocktime() == setting;
}

} // namespace

int main() {
  return spinsFor(kmp_get_blocktime(), 1) && spinsFor(0, 0) && spinsFor(50, 50) ? 0 : 1;
}
#else
int main() { return 77; } // Skipped: other libraries have no such setting.
#endif
