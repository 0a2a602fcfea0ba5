// The threads of the CPU backend. They are OpenMP's, so that a call shares one pool with the rest
// of a graph or with PyTorch, rather than competing with their spinning threads.
#ifndef FLASHRT_CPU_THREADS_H
#define FLASHRT_CPU_THREADS_H

#include <functional>

namespace flashrt::cpu {

int defaultThreadCount();

/// Calls `work` on each of at most `count` threads, and waits for them. `work` must not throw. This
/// is safe in the child of a fork(), whichever library used OpenMP in the parent.
void runOnThreads(int count, const std::function<void()> &work);

} // namespace flashrt::cpu

#endif // FLASHRT_CPU_THREADS_H
