/* Serving through libflashrt's C interface: prefills three sequences in one call, then decodes 32
 * steps over a cache of shuffled pages. Every step is compared with dense attention. */
#include "flashrt/flashrt.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SEQUENCES = 3, HEADS = 8, KV_HEADS = 2, WIDTH = 64, STEPS = 32, MAX_LENGTH = 144 };
enum { PAGE_SIZE = 16, PAGES_EACH = MAX_LENGTH / PAGE_SIZE, PAGES = SEQUENCES * PAGES_EACH };
enum { MAX_TOKENS = SEQUENCES * MAX_LENGTH };

/* K and V share each slot of one allocation. */
static float cache[PAGES][PAGE_SIZE][2][KV_HEADS][WIDTH];
static int32_t pageTable[SEQUENCES][PAGES_EACH];
static int32_t lengths[SEQUENCES];

/* A step's new tokens, packed. */
static float queries[MAX_TOKENS][HEADS][WIDTH], output[MAX_TOKENS][HEADS][WIDTH];
static int32_t starts[SEQUENCES + 1];

/* For the comparison only. */
static float denseCache[SEQUENCES][MAX_LENGTH][2][KV_HEADS][WIDTH];
static float expected[MAX_TOKENS][HEADS][WIDTH];

/* Stands in for a model's projections. */
static void fill(float *numbers, int count) {
  static uint32_t state = 1;
  for (int index = 0; index < count; ++index) {
    state = state * 1664525 + 1013904223;
    numbers[index] = (float)state * 0x1p-30F - 2;
  }
}

static void appendTokens(const int32_t *counts) {
  for (int b = 0; b < SEQUENCES; ++b) {
    starts[b + 1] = starts[b] + counts[b];
    for (int token = starts[b]; token < starts[b + 1]; ++token) {
      const int j = lengths[b]++;
      void *slot = cache[pageTable[b][j / PAGE_SIZE]][j % PAGE_SIZE];
      fill((float *)queries[token], HEADS * WIDTH);
      fill(slot, 2 * KV_HEADS * WIDTH);
      memcpy(denseCache[b][j], slot, sizeof denseCache[b][j]);
    }
  }
}

/* Runs causal attention for the queries from `token` on, over slots that start at `slots`. */
static void attend(flashrt_attention_params *params, int token, float *slots, float *result) {
  const int64_t slotSize = 2 * KV_HEADS * WIDTH;
  params->query_heads = HEADS;
  params->kv_heads = KV_HEADS;
  params->key_width = params->value_width = WIDTH;
  params->causal = 1;
  params->alignment = FLASHRT_ALIGN_BOTTOM_RIGHT;
  params->query = (flashrt_view){queries[token], FLASHRT_F32, 0, {0, WIDTH, HEADS * WIDTH, 1}};
  params->output = params->query;
  params->output.data = result;
  params->key = (flashrt_view){slots, FLASHRT_F32, 0, {PAGE_SIZE * slotSize, WIDTH, slotSize, 1}};
  params->value = params->key;
  params->value.data = slots + slotSize / 2;
  if (flashrt_attention_forward(params) != FLASHRT_OK) {
    fprintf(stderr, "%s\n", flashrt_last_error());
    exit(1);
  }
}

static void attendPaged(void) {
  flashrt_attention_params params;
  flashrt_attention_init(&params);
  params.batch = SEQUENCES;
  params.query_length = params.key_length = MAX_LENGTH;
  params.query_starts = (flashrt_view){starts, FLASHRT_I32, 0, {1}};
  params.query_tokens = starts[SEQUENCES];
  params.page_table = (flashrt_view){pageTable, FLASHRT_I32, 0, {PAGES_EACH, 1}};
  params.key_lengths = (flashrt_view){lengths, FLASHRT_I32, 0, {1}};
  params.page_size = PAGE_SIZE;
  params.page_count = PAGES;
  attend(&params, 0, (float *)cache, (float *)output);
}

static void attendDense(int b) {
  flashrt_attention_params params;
  flashrt_attention_init(&params);
  params.device = FLASHRT_DEVICE_REFERENCE;
  params.batch = 1;
  params.query_length = starts[b + 1] - starts[b];
  params.key_length = lengths[b];
  attend(&params, starts[b], (float *)denseCache[b], (float *)expected[starts[b]]);
}

static int matchesDense(void) {
  for (int b = 0; b < SEQUENCES; ++b)
    attendDense(b);
  const float *actual = (float *)output, *wanted = (float *)expected;
  for (int index = 0; index < starts[SEQUENCES] * HEADS * WIDTH; ++index)
    if (!(fabsf(actual[index] - wanted[index]) < 1e-5F))
      return 0;
  return 1;
}

int main(void) {
  for (int page = 0; page < PAGES; ++page)
    pageTable[page / PAGES_EACH][page % PAGES_EACH] = page * 11 % PAGES;
  memset(cache, 0xff, sizeof cache); /* Unused slots may hold anything, even NaN. */

  const int32_t prompts[SEQUENCES] = {100, 7, 48}, oneEach[SEQUENCES] = {1, 1, 1};
  for (int step = 0; step <= STEPS; ++step) {
    appendTokens(step == 0 ? prompts : oneEach);
    attendPaged();
    if (!matchesDense()) {
      fprintf(stderr, "step %d differs from dense attention\n", step);
      return 1;
    }
  }
  printf("the prefill and %d decoding steps match dense attention\n", STEPS);
  return 0;
}
