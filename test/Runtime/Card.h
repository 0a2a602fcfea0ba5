// Memory on a CUDA card, through whichever libcuda.so.1 the loader finds.
#ifndef FLASH_TEST_RUNTIME_CARD_H
#define FLASH_TEST_RUNTIME_CARD_H

#include <cstddef>
#include <functional>

namespace conformance::card {

char *allocate(size_t bytes);
void release(char *address) noexcept;
void upload(char *address, const char *host, size_t bytes);
void download(char *host, const char *address, size_t bytes);
void synchronize();

/// The work that `enqueue` puts on the stream that it is given, captured and not run.
class Graph {
public:
  explicit Graph(const std::function<void(void *stream)> &enqueue);
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;
  ~Graph();

  /// Runs it, and waits.
  void replay() const;

private:
  void *stream = nullptr;
  void *executable = nullptr;
};

} // namespace conformance::card

#endif // FLASH_TEST_RUNTIME_CARD_H
