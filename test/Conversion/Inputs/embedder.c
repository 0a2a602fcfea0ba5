/* Plays the compiler that embeds Flash: it owns the card's memory and a stream, and calls the code
 * compiled from device-buffers.mlir. With an argument, it passes starts that decrease. */
#include <dlfcn.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 70, HEADS = 2, WIDTH = 64, SEQUENCES = 3, LONGEST = 50 };

/* All buffers, as they lie both here and on the card. */
static struct Buffers {
  _Float16 qkv[TOKENS][3][HEADS][WIDTH];
  _Float16 out[TOKENS][HEADS][WIDTH];
  _Float16 gradients[3][TOKENS][HEADS][WIDTH];
  float lse[HEADS][TOKENS];
  char workspace[1 << 16];
  int32_t starts[SEQUENCES + 1];
} host = {.starts = {0, 19, 20, TOKENS}};

/* MLIR's descriptor of a memref. `layout` holds the sizes, and then the strides. */
struct Memref {
  void *allocated, *aligned;
  int64_t offset, layout[8];
};

/* NOLINTNEXTLINE(bugprone-reserved-identifier): MLIR chooses the name. */
void _mlir_ciface_layer(struct Memref *qkv, struct Memref *starts, int64_t longest,
                        struct Memref *out, struct Memref *lse, struct Memref *dq,
                        struct Memref *dk, struct Memref *dv, void *stream,
                        struct Memref *workspace);

/* Every argument of the driver's functions below fits an integer register. */
static void cu(const char *name, uintptr_t a, uintptr_t b, uintptr_t c) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  int (*function)(uintptr_t, uintptr_t, uintptr_t) = driver ? dlsym(driver, name) : NULL;
  if (!function || function(a, b, c) != 0) {
    fprintf(stderr, "%s failed\n", name);
    exit(2);
  }
}

static double weights[HEADS][TOKENS][TOKENS];

static void findWeights(int first, int i, int h) {
  double mass = 0;
  for (int j = first; j <= i; ++j) {
    double dot = 0;
    for (int e = 0; e < WIDTH; ++e)
      dot += (double)host.qkv[i][0][h][e] * (double)host.qkv[j][1][h][e];
    mass += weights[h][i][j] = exp(dot / sqrt(WIDTH));
  }
  for (int j = first; j <= i; ++j)
    weights[h][i][j] /= mass;
}

/* Checks the output, and the values' gradient, for which the queries served as the output's. */
static int compare(void) {
  for (int b = 0; b < SEQUENCES; ++b)
    for (int i = host.starts[b]; i < host.starts[b + 1]; ++i)
      for (int h = 0; h < HEADS; ++h)
        findWeights(host.starts[b], i, h);
  for (int n = 0; n < TOKENS * HEADS * WIDTH; ++n) {
    const int t = n / WIDTH / HEADS, h = n / WIDTH % HEADS, d = n % WIDTH;
    double out = 0, gradient = 0;
    for (int other = 0; other < TOKENS; ++other) {
      out += weights[h][t][other] * (double)host.qkv[other][2][h][d];
      gradient += weights[h][other][t] * (double)host.qkv[other][0][h][d];
    }
    const double gotOut = host.out[t][h][d], gotGradient = host.gradients[2][t][h][d];
    if (!(fabs(gotOut - out) < 2e-3 && fabs(gotGradient - gradient) < 4e-3)) {
      printf("[%d][%d][%d] has %g and %g, not %g and %g\n", t, h, d, gotOut, gotGradient, out,
             gradient);
      return 1;
    }
  }
  puts("matches");
  return 0;
}

int main(int argc, char **argv) {
  (void)argv;
  const int badTable = argc > 1;
  if (badTable)
    host.starts[2] = 18;
  _Float16 *element = &host.qkv[0][0][0][0];
  for (int n = 0; n < TOKENS * 3 * HEADS * WIDTH; ++n)
    element[n] = (_Float16)sinf((float)(n * n % 1009));

  uintptr_t context, stream, graph, executable;
  char *card;
  cu("cuInit", 0, 0, 0);
  cu("cuDevicePrimaryCtxRetain", (uintptr_t)&context, 0, 0);
  cu("cuCtxSetCurrent", context, 0, 0);
  cu("cuStreamCreate", (uintptr_t)&stream, /*non-blocking*/ 1, 0);
  cu("cuMemAlloc_v2", (uintptr_t)&card, sizeof host, 0);
  cu("cuMemcpyHtoD_v2", (uintptr_t)card, (uintptr_t)&host, sizeof host);

#define ON_CARD(member) NULL, card + offsetof(struct Buffers, member), 0
  struct Memref qkv = {ON_CARD(qkv),
                       {TOKENS, 3, HEADS, WIDTH, 3 * HEADS * WIDTH, HEADS * WIDTH, WIDTH, 1}};
  struct Memref starts = {ON_CARD(starts), {SEQUENCES + 1, 1}};
  struct Memref out = {ON_CARD(out), {TOKENS, HEADS, WIDTH, HEADS * WIDTH, WIDTH, 1}};
  struct Memref lse = {ON_CARD(lse), {HEADS, TOKENS, TOKENS, 1}};
  struct Memref dq = out, dk = out, dv = out;
  dq.aligned = card + offsetof(struct Buffers, gradients[0]);
  dk.aligned = card + offsetof(struct Buffers, gradients[1]);
  dv.aligned = card + offsetof(struct Buffers, gradients[2]);
  struct Memref workspace = {ON_CARD(workspace), {sizeof host.workspace, 1}};
  if (badTable) {
    _mlir_ciface_layer(&qkv, &starts, LONGEST, &out, &lse, &dq, &dk, &dv, (void *)stream,
                       &workspace);
    return 0;
  }

  /* A capture fails if the call allocates or waits, and misses work on any other stream. */
  cu("cuStreamBeginCapture_v2", stream, /*global mode*/ 0, 0);
  _mlir_ciface_layer(&qkv, &starts, LONGEST, &out, &lse, &dq, &dk, &dv, (void *)stream, &workspace);
  cu("cuStreamEndCapture", stream, (uintptr_t)&graph, 0);
  cu("cuMemsetD8_v2", (uintptr_t)out.aligned, 0xFF, sizeof host.out);
  cu("cuCtxSynchronize", 0, 0, 0);
  cu("cuGraphInstantiateWithFlags", (uintptr_t)&executable, graph, 0);
  cu("cuGraphLaunch", executable, stream, 0);
  cu("cuStreamSynchronize", stream, 0, 0);
  cu("cuMemcpyDtoH_v2", (uintptr_t)&host, (uintptr_t)card, sizeof host);
  return compare();
}
