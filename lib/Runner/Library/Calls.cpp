// Guarded calls and parallel loops. Compiled graphs hold nothing that needs a destructor, so a
// failure leaves them by longjmp.
#include "Memory.h"

#include "cpu/Threads.h"
#include "flash/Runner/flashhost.h"

#include <omp.h>

#include <atomic>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace {

constexpr size_t kMessageSize = 1024;

struct Call {
  std::jmp_buf exit;
  uint64_t number;
};

std::atomic<uint64_t> callCount;
thread_local Call *innermost;
thread_local char lastMessage[kMessageSize];

struct Range {
  void (*body)(void *, int64_t, int64_t);
  void *data;
  int64_t begin;
  int64_t end;
};

void runRange(void *pointer) {
  const auto *range = static_cast<const Range *>(pointer);
  range->body(range->data, range->begin, range->end);
}

} // namespace

uint64_t flashhost::currentCall() { return innermost ? innermost->number : 0; }

const char *flash_host_call(void (*function)(void *), void *data) {
  Call *const outer = innermost;
  Call call;
  call.number = ++callCount;
  innermost = &call;
  if (setjmp(call.exit) != 0) {
    flashhost::freeBuffersOf(call.number);
    innermost = outer;
    return lastMessage;
  }
  function(data);
  innermost = outer;
  return nullptr;
}

void flash_host_fail(const char *format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(lastMessage, kMessageSize, format, arguments);
  va_end(arguments);
  if (innermost)
    std::longjmp(innermost->exit, 1);
  std::fprintf(stderr, "error: %s\n", lastMessage);
  std::exit(1);
}

void flash_host_set_threads(int32_t threads) { omp_set_num_threads(threads); }
int32_t flash_host_get_threads() { return omp_get_max_threads(); }

void flash_host_parallel_for(void (*body)(void *, int64_t, int64_t), void *data, int64_t count,
                             int64_t work) {
  if (work < FLASH_HOST_PARALLEL_WORK || count < 2 || omp_get_max_threads() == 1)
    return body(data, 0, count);

  // Of several failures the one earliest in the range is reported, as it is with one thread.
  char message[kMessageSize];
  int64_t failedAt = count;
  flashrt::cpu::runOnThreads(omp_get_max_threads(), [&] {
    const int64_t share = (count - 1) / omp_get_num_threads() + 1;
    const int64_t begin = std::min(count, share * omp_get_thread_num());
    Range range{body, data, begin, std::min(count, begin + share)};
    if (const char *failure = flash_host_call(runRange, &range)) {
#pragma omp critical(flash_host_failure)
      if (begin <= failedAt) {
        failedAt = std::min(begin, count - 1);
        std::memcpy(message, failure, kMessageSize);
      }
    }
  });
  if (failedAt < count)
    flash_host_fail("%s", message);
}
