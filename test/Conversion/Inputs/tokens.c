/* Calls the code compiled from tokens.mlir, on a card's memory if ON_CARD is defined. With an
 * argument, it names a page outside the pool. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static struct Buffers {
  float padded[3][2][2][4], packed[4][2][4], again[3][2][2][4], scales[3][2][4];
  int32_t tokens[4][2], slots[2][3], starts[3], table[2], lengths[2];
  int8_t pool[3][4][2][4];
} host = {.tokens = {{0, 0}, {0, 1}, {0, 2}, {1, 1}},
          .slots = {{0, 1, 2}, {-1, 3, -1}},
          .starts = {0, 3, 4},
          .table = {2, 0},
          .lengths = {3, 2}};

/* MLIR's descriptor of a memref, whose sizes and strides are all static. */
typedef struct Memref {
  void *allocated, *aligned;
  int64_t unused[9];
} *In;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): MLIR chooses the name. */
void _mlir_ciface_move(In, In, In, In, In, In, In, In, In, In, void *stream);
int32_t flashrt_deferred_error(int32_t device, void *stream);
const char *flashrt_last_error(void);

#ifdef ON_CARD
static void cu(const char *name, uintptr_t a, uintptr_t b, uintptr_t c) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  int (*function)(uintptr_t, uintptr_t, uintptr_t) = driver ? dlsym(driver, name) : NULL;
  if (!function || function(a, b, c) != 0)
    exit(2);
}
#endif

static int compare(void) {
  for (int n = 0; n < 48; ++n) {
    const int s = n / 16, b = n / 8 % 2, h = n / 4 % 2, d = n % 4, t = host.slots[b][s];
    const float x = host.padded[s][b][h][d];
    if (host.again[s][b][h][d] != (t < 0 ? 0 : x))
      return 1;
    const int page = host.table[b], slot = b == 0 ? s : 1;
    const float scale = host.scales[page][h][slot];
    const float error = (float)host.pool[page][slot][h][d] * scale - x;
    if (t >= 0 && (scale != host.padded[s][b][h][3] / 127 || 4 * error * error > scale * scale))
      return 1;
  }
  puts("matches");
  return 0;
}

int main(int argc, char **argv) {
  (void)argv;
  if (argc > 1)
    host.table[1] = 9;
  for (int n = 0; n < 48; ++n) {
    host.padded[n / 16][n / 8 % 2][n / 4 % 2][n % 4] = (float)n + 0.3F;
    host.again[n / 16][n / 8 % 2][n / 4 % 2][n % 4] = -1;
  }
  char *memory = (char *)&host;
#ifdef ON_CARD
  uintptr_t context;
  cu("cuInit", 0, 0, 0);
  cu("cuDevicePrimaryCtxRetain", (uintptr_t)&context, 0, 0);
  cu("cuCtxSetCurrent", context, 0, 0);
  cu("cuMemAlloc_v2", (uintptr_t)&memory, sizeof host, 0);
  cu("cuMemcpyHtoD_v2", (uintptr_t)memory, (uintptr_t)&host, sizeof host);
#endif
#define AT(member) (&(struct Memref){.aligned = memory + offsetof(struct Buffers, member)})
  _mlir_ciface_move(AT(padded), AT(tokens), AT(packed), AT(slots), AT(again), AT(starts), AT(table),
                    AT(lengths), AT(pool), AT(scales), NULL);
#ifdef ON_CARD
  if (flashrt_deferred_error(/*FLASHRT_DEVICE_CUDA*/ 1, NULL) != 0) {
    puts(flashrt_last_error());
    return 1;
  }
  cu("cuMemcpyDtoH_v2", (uintptr_t)&host, (uintptr_t)memory, sizeof host);
#endif
  return compare();
}
