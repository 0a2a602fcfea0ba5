#include "Card.h"

#include "Harness.h"

#include <dlfcn.h>

namespace conformance::card {
namespace {

template <typename... Args>
int call(const char *name, Args... args) noexcept {
  static void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void *function = driver ? dlsym(driver, name) : nullptr;
  return function ? reinterpret_cast<int (*)(Args...)>(function)(args...) : -1;
}

template <typename... Args>
void check(const char *name, Args... args) {
  const int result = call(name, args...);
  expect(result == 0, name, " returned ", result);
}

/// Makes the first card's primary context current on this thread.
void enter() {
  static void *const context = [] {
    int device = 0;
    void *primary = nullptr;
    check("cuInit", 0U);
    check("cuDeviceGet", &device, 0);
    check("cuDevicePrimaryCtxRetain", &primary, device);
    return primary;
  }();
  check("cuCtxSetCurrent", context);
}

} // namespace

char *allocate(size_t bytes) {
  enter();
  char *address = nullptr;
  check("cuMemAlloc_v2", &address, bytes);
  return address;
}

void release(char *address) noexcept { call("cuMemFree_v2", address); }

void upload(char *address, const char *host, size_t bytes) {
  check("cuMemcpyHtoD_v2", address, host, bytes);
}

void download(char *host, const char *address, size_t bytes) {
  check("cuMemcpyDtoH_v2", host, address, bytes);
}

void synchronize() { check("cuStreamSynchronize", static_cast<void *>(nullptr)); }

Graph::Graph(const std::function<void(void *stream)> &enqueue) {
  constexpr int blocking = 0, strictest = 0;
  void *graph = nullptr;
  check("cuStreamCreate", &stream, blocking);
  check("cuStreamBeginCapture_v2", stream, strictest);
  enqueue(stream);
  check("cuStreamEndCapture", stream, &graph);
  check("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  check("cuGraphDestroy", graph);
}

Graph::~Graph() {
  call("cuGraphExecDestroy", executable);
  call("cuStreamDestroy_v2", stream);
}

void Graph::replay() const {
  check("cuGraphLaunch", executable, stream);
  check("cuStreamSynchronize", stream);
}

} // namespace conformance::card
