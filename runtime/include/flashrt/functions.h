/* Score and mask functions: code that the caller hands to the kernels, for what no field of
 * flashrt_attention_params can say. Flash's compiler writes it from an op's region, and a program
 * may as well write it by hand. The CPU and the reference call machine code, and the CUDA kernels
 * take PTX.
 *
 * A function sees sequence b, query head h, query i and key j. As in a bias, i and j count from the
 * start of their sequence. It may be run for any such pair, hidden or not, and more than once. */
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

/* A tensor that the functions read. Its elements and its gradient lie where the call's other
 * buffers do, and the three arrays of `rank` numbers in host memory. Strides count elements. */
typedef struct flashrt_capture {
  const void *data;
  int32_t element_size; /* 1, 2, 4 or 8 bytes. */
  int32_t rank;
  const int64_t *sizes;
  const int64_t *strides;

  /* The backward pass adds to it. Null unless the functions were written to differentiate it. */
  float *gradient;
  const int64_t *gradient_strides;
} flashrt_capture;

/* Functions find their captures in the frame, an array of 64-bit words that the runtime fills. */
enum {
  FLASHRT_FRAME_FAULT, /* On the host, a function that has gone wrong stores 1 here. */
  FLASHRT_FRAME_GROUP_SIZE,
  FLASHRT_FRAME_KV_HEADS,
  FLASHRT_FRAME_CAPTURES /* From here on, the words below for each capture in turn. */
};
enum {
  FLASHRT_CAPTURE_DATA, /* Even an empty capture has an element that may be read. */
  FLASHRT_CAPTURE_SUMS, /* On the host: f32 [b, KV head, its own axes], row-major, from zeros. */
  FLASHRT_CAPTURE_AXES  /* From here on, a size and a stride for each axis. */
};

/* For CUDA, a function is PTX statements for sm_75, which are spliced into the kernels between
 * braces of their own. They work on one score, in the .b32 registers %batch, %head, %query, %key
 * and those named below. They may read the kernel parameter `flashrt_frame`, and set %failed to 1
 * if they go wrong. */
typedef struct flashrt_ptx {
  const char *score; /* Replaces %score. */

  /* Replaces %score likewise, and %gradient, that of the result, by that of the argument. */
  const char *score_gradient;

  /* For read number %read of the `gradient_reads` that `score` makes of captures with a gradient:
   * replaces %gradient, that of the result for %score, by that of the element read, and sets
   * %element. Elements count row-major through those captures in turn. */
  const char *capture_gradient;
  int64_t gradient_reads;

  const char *visible;  /* Sets %visible to 1 or 0. */
  const char *classify; /* Sets %coverage, for the box that ends at %last_query and %last_key. */
} flashrt_ptx;

/* Start from zeros. Any function may be null.
 *
 * On the host, a call covers `count` keys from `first`, at least one. Calls come from several
 * threads at once, in any order. */
typedef struct flashrt_functions {
  uint64_t struct_size;
  void *context; /* The first argument of every call. Null stands for the frame. */
  const flashrt_capture *captures;
  int64_t capture_count;

  /* Replaces scores, which have their cap, ALiBi and bias, by what enters the softmax. It goes with
   * empty rows that are zero, NaN, fill, or a penalty of -1e30 or less. */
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

  flashrt_ptx ptx;

  /* 1 promises that `visible` ignores b, or h. */
  int32_t visible_ignores_sequence;
  int32_t visible_ignores_head;

  /* 1 has `score_gradient` called for each sequence and KV head from one thread, in an order that
   * depends on the problem alone, so that it can sum the gradients of its tables. */
  int32_t orders_gradients;
  int32_t reserved; /* Zero. */

  /* Bit n promises that no two sequences, or no two KV heads, add to one element of the gradient of
   * capture n. Its sums in the frame then lack that axis. */
  uint64_t captures_by_sequence;
  uint64_t captures_by_head;

  /* Unless it is 0, this promises that `visible` depends only on its indices and on the captures
   * whose bits are set below, and gives what any function with the same number does. The CPU then
   * sorts the tiles once for calls that share a mask. It counts only with a null `context`. */
  uint64_t visible_identity;
  uint64_t captures_of_visible;
} flashrt_functions;

#endif /* FLASHRT_FUNCTIONS_H */
