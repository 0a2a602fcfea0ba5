/* The C interface of libflashhost: what compiled graphs need besides attention. */
#ifndef FLASH_RUNNER_FLASHHOST_H
#define FLASH_RUNNER_FLASHHOST_H

#include <stdint.h>

#define FLASH_HOST_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Calls function(data). Returns null, or the message of a flash_host_fail() within it, after
 * freeing what the call had allocated. The message lasts until this thread's next failure. */
FLASH_HOST_API const char *flash_host_call(void (*function)(void *), void *data);

/* Abandons the innermost flash_host_call(). Outside one, prints the message and exits with 1. */
FLASH_HOST_API __attribute__((noreturn, format(printf, 1, 2))) void
flash_host_fail(const char *format, ...);

/* Buffers are aligned to at least 64 bytes. Freed ones are kept for reuse, so that a graph's second
 * call takes no page faults. */
FLASH_HOST_API void *flash_host_alloc(uint64_t alignment, uint64_t bytes);
FLASH_HOST_API void flash_host_free(void *buffer);

/* Sets how many threads the calling thread's graphs use, their attention included. */
FLASH_HOST_API void flash_host_set_threads(int32_t threads);
FLASH_HOST_API int32_t flash_host_get_threads(void);

/* Calls body(data, begin, end) on ranges that cover 0 to `count`, from several threads if `work`,
 * the number of elements visited in all, is worth it. */
FLASH_HOST_API void flash_host_parallel_for(void (*body)(void *, int64_t, int64_t), void *data,
                                            int64_t count, int64_t work);

/* Below this much work, waking other threads costs more than it saves. */
enum { FLASH_HOST_PARALLEL_WORK = 32768 };

enum { FLASH_HOST_F32, FLASH_HOST_F16, FLASH_HOST_BF16 };
enum { FLASH_HOST_LEFT, FLASH_HOST_RIGHT, FLASH_HOST_START, FLASH_HOST_RESULT, FLASH_HOST_ROLES };

/* A loop of a product, and how many elements each operand moves by per step. */
typedef struct flash_host_loop {
  int64_t size;
  int64_t strides[FLASH_HOST_ROLES];
} flash_host_loop;

/* result = start + the sum of left * right over the loops along which the result does not move.
 * Sums are in f32. `start` may be the result itself, or null for zero. All fields are 8 bytes. */
typedef struct flash_host_product {
  void *data[FLASH_HOST_ROLES];
  int64_t types[FLASH_HOST_ROLES];
  int64_t parallel_loops; /* The first loops; the rest are summed over. */
  int64_t loop_count;
  const flash_host_loop *loops;
} flash_host_product;

FLASH_HOST_API void flash_host_multiply(const flash_host_product *product);

#ifdef __cplusplus
}
#endif

#endif /* FLASH_RUNNER_FLASHHOST_H */
