/* The data movement around attention: new tokens into a paged cache, and tokens between a padded
 * batch and a packed one. flashrt.h has the conventions.
 *
 * On the CPU and the reference these check their tables first, and a failed call writes nothing.
 * On CUDA every buffer lies on the card, and a call only launches a kernel on `stream`. That stays
 * in bounds whatever the tables hold, and leaves a fault for flashrt_deferred_error(). */
#ifndef FLASHRT_TOKENS_H
#define FLASHRT_TOKENS_H

#include "flashrt/flashrt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The n new tokens of sequence b become the last n of its lengths[b] keys, so the tables are those
 * that attention takes afterwards. Start from zeros. */
typedef struct flashrt_append_params {
  uint64_t struct_size;
  flashrt_device device;
  int32_t validates; /* 1 has a CUDA call wait for `stream` and check the tables first. */
  void *stream;

  int64_t batch;
  int64_t heads;
  int64_t width;
  int64_t token_count; /* Of each sequence, or with `starts` of all together. */
  int64_t page_count;
  int64_t page_size;
  int64_t table_width;

  flashrt_view tokens;     /* [b, g, i, d]; with `starts`, the b stride is ignored. */
  flashrt_view cache;      /* [page, g, slot, d] */
  flashrt_view starts;     /* [batch + 1] i32 or i64, optional. */
  flashrt_view page_table; /* [b, table_width] i32 or i64 */
  flashrt_view lengths;    /* [b] i32 or i64 */

  /* Tokens of the cache's type are copied. Those of f32, f16 or bf16 may also go into a cache of i8
   * or f8E4M3FN, as x / scale, rounded to nearest even and cut to 127 or 448 in size. The scale is
   * one of these, or else 1. A scale of zero gives zeros.
   *
   * An infinity or a NaN reads back as NaN, by way of a computed scale or of the NaN of f8E4M3FN.
   * Without `scales`, i8 has no way to hold it, and that is a fault like one in the tables. */
  flashrt_view scale;  /* [g] f32, given. */
  flashrt_view scales; /* [page, g, slot] f32, written: the row's greatest size over 127 or 448. */
} flashrt_append_params;

/* On CUDA a token with a bad entry is skipped, and two that go to one slot are noticed only under
 * `validates`. */
FLASHRT_API flashrt_status flashrt_cache_append(const flashrt_append_params *params);

#define FLASHRT_MAX_TOKEN_RANK 6

/* A padded batch [batch, length, ...] and its packed tokens [token_count, ...], in memory that they
 * do not share. Strides count elements. Start from zeros. */
typedef struct flashrt_padding_params {
  uint64_t struct_size;
  flashrt_device device;
  int32_t validates; /* As above. */
  void *stream;

  int64_t batch;
  int64_t length;
  int64_t token_count;
  int64_t element_size; /* 1, 2, 4 or 8 bytes, to which both arrays are aligned. */
  int64_t token_rank;   /* How many other axes there are. */
  int64_t token_sizes[FLASHRT_MAX_TOKEN_RANK];

  void *padded;
  int64_t padded_strides[2 + FLASHRT_MAX_TOKEN_RANK];
  void *packed;
  int64_t packed_strides[1 + FLASHRT_MAX_TOKEN_RANK];
  flashrt_view table; /* i32 or i64. */
} flashrt_padding_params;

/* packed[t] = padded[table[t, 0], table[t, 1]]. On CUDA a bad entry sets every bit of its token,
 * which in any float is NaN. */
FLASHRT_API flashrt_status flashrt_unpad(const flashrt_padding_params *params);

/* padded[b, s] = packed[table[b, s]], or zeros where that entry is negative. A bad one is treated
 * as above. */
FLASHRT_API flashrt_status flashrt_pad(const flashrt_padding_params *params);

#ifdef __cplusplus
}
#endif

#endif /* FLASHRT_TOKENS_H */
