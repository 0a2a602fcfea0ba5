// Calls the library that argv[1] names in the children of fork(), whose parent's threads are gone.
#include "flashrt/flashrt.h"

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <functional>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

void require(bool condition, const char *what) {
  if (condition)
    return;
  std::fprintf(stderr, "failed: %s\n", what);
  _exit(1);
}

/// Makes a pool of threads as another library would.
void useOpenMP() {
  int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
  ++threads;
  require(threads == 2, "OpenMP starts a second thread");
}

/// Attends on two threads, over values that are all one.
void attend(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  require(library, "the library loads");
  auto *forward = reinterpret_cast<decltype(&flashrt_attention_forward)>(
      dlsym(library, "flashrt_attention_forward"));

  constexpr int64_t tokens = 512, width = 32;
  std::vector<float> ones(tokens * width, 1), output(tokens * width);
  flashrt_attention_params params;
  flashrt_attention_init(&params);
  params.threads = 2;
  params.batch = params.query_heads = params.kv_heads = 1;
  params.query_length = params.key_length = tokens;
  params.key_width = params.value_width = width;
  params.query = params.key = params.value = {ones.data(), FLASHRT_F32, 0, {0, 0, width, 1}};
  params.output = {output.data(), FLASHRT_F32, 0, {0, 0, width, 1}};
  require(forward(&params) == FLASHRT_OK && output == ones, "the call gives the mean of ones");
}

/// A child that hangs is ended by its alarm.
void inChild(const char *what, const std::function<void()> &body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    body();
    std::exit(0);
  }
  int status = -1;
  require(child > 0 && waitpid(child, &status, 0) == child && status == 0, what);
}

} // namespace

int main(int argc, char **argv) {
  require(argc == 2, "the library is named");
  const auto call = [&] { attend(argv[1]); };
  useOpenMP();
  inChild("a child that loads the library itself", call);
  call();
  inChild("a child whose parent has made a call", [&] {
    call();
    inChild("that child's child", call);
    call();
  });
  call();
}
