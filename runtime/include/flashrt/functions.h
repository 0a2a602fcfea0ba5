/* Score and mask functions: machine code that the caller hands to the kernels, for what no field of
 * flashrt_attention_params can say. Flash's compiler writes it from an op's region, and a program
 * may as well write it in C. The CPU and the reference take it.
 *
 * A call covers `count` keys from `first`, at least one, for query i of sequence b and query head
 * h. As in a bias, i and j count from the start of their sequence. Calls come from several threads
 * at once, in any order, and may repeat. */
#ifndef FLASHRT_FUNCTIONS_H
#define FLASHRT_FUNCTIONS_H

#include <stdint.h>

/* How much of a box of queries and keys is visible. */
typedef int32_t flashrt_coverage;
enum {
  FLASHRT_HIDDEN = 0,
  FLASHRT_PARTIAL = 1, /* Or not known. */
  FLASHRT_FULL = 2
};

/* Start from zeros. Any function may be null. */
typedef struct flashrt_functions {
  uint64_t struct_size;
  void *context; /* The first argument of every call. */

  /* Replaces scores, which have their cap, ALiBi and bias, by what enters the softmax. Some may be
   * those of hidden keys. It goes with empty rows that are zero, NaN or fill. */
  void (*score)(void *context, int64_t b, int64_t h, int64_t i, int64_t first, int64_t count,
                float *scores);

  /* Needed with `score` in the backward pass. Replaces the gradient of each of its results by that
   * of the argument, which is in `scores`. A gradient of zero must stay zero, whatever the score.
   * The gradients that all calls are given for one element add up to the whole. */
  void (*score_gradient)(void *context, int64_t b, int64_t h, int64_t i, int64_t first,
                         int64_t count, const float *scores, float *gradients);

  /* Stores 1 for each key that is visible, and 0 for the others. */
  void (*visible)(void *context, int64_t b, int64_t h, int64_t i, int64_t first, int64_t count,
                  uint8_t *flags);

  /* What `visible` gives over a box, whose ends are included. FLASHRT_PARTIAL is always right.
   * Without this, `visible` is run over every element, once for all heads that share it. */
  flashrt_coverage (*classify)(void *context, int64_t b, int64_t h, int64_t first_query,
                               int64_t last_query, int64_t first_key, int64_t last_key);

  /* 1 promises that `visible` ignores b, or h. */
  int32_t visible_ignores_sequence;
  int32_t visible_ignores_head;

  /* 1 has `score_gradient` called for each sequence and KV head from one thread, in an order that
   * depends on the problem alone, so that it can sum the gradients of its own tables. */
  int32_t orders_gradients;
  int32_t reserved; /* Zero. */
} flashrt_functions;

#endif /* FLASHRT_FUNCTIONS_H */
