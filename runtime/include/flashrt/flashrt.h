/* The C interface of libflashrt, Flash's attention runtime.
 *
 * Callers own every buffer, the workspace and the stream. Each function validates its arguments and
 * returns a status; none throws, prints or exits. All may be called from several threads at once.
 * docs/semantics.md defines the formula that the fields below take part in. */
#ifndef FLASHRT_FLASHRT_H
#define FLASHRT_FLASHRT_H

#include <stdint.h>

#define FLASHRT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Enumerations travel as int32_t, so that a value outside them is an error and not undefined. */

typedef int32_t flashrt_status;
enum {
  FLASHRT_OK = 0,
  FLASHRT_INVALID_ARGUMENT = 1,
  FLASHRT_UNSUPPORTED = 2, /* A valid problem that no kernel covers. */
  FLASHRT_NO_DEVICE = 3,   /* No driver, no card, or too old a card. */
  FLASHRT_DEVICE_ERROR = 4,
  FLASHRT_OUT_OF_MEMORY = 5
};

typedef int32_t flashrt_device;
enum {
  FLASHRT_DEVICE_CPU = 0,
  FLASHRT_DEVICE_CUDA = 1,
  FLASHRT_DEVICE_REFERENCE = 2 /* Slow, in double precision, on the host. */
};

typedef int32_t flashrt_dtype;
enum {
  FLASHRT_F32 = 0,
  FLASHRT_F16 = 1,
  FLASHRT_BF16 = 2,
  FLASHRT_BOOL = 3, /* One byte, of which the lowest bit counts. */
  FLASHRT_I32 = 4,
  FLASHRT_I64 = 5,
  FLASHRT_I8 = 6,      /* Signed. This and the next are for keys and values. */
  FLASHRT_F8E4M3FN = 7 /* The OCP's E4M3: at most 448, with a NaN and no infinity. */
};

/* Where query i stands among the keys: at position i + offset. */
typedef int32_t flashrt_alignment;
enum {
  FLASHRT_ALIGN_TOP_LEFT = 0,    /* The offset is 0. */
  FLASHRT_ALIGN_BOTTOM_RIGHT = 1 /* The offset is the sequence's key count less its query count. */
};

/* What hidden keys do to a row, and so what it gives when it sees no key. */
typedef int32_t flashrt_empty_rows;
enum {
  FLASHRT_EMPTY_ROWS_ZERO = 0, /* They are left out. A row with no score above -infinity is 0. */
  /* They all score alike, below every finite score, and so do keys whose bias is -infinity. A row
   * that sees no key is then the mean of all the sequence's values. */
  FLASHRT_EMPTY_ROWS_MEAN = 1,
  /* Fill, penalty and fill-then-bias reproduce graphs that mask with a finite number. Every row is
   * a softmax over all its keys, and NaN if none scores above -infinity. */
  FLASHRT_EMPTY_ROWS_FILL = 2,    /* A hidden key scores hidden_score. */
  FLASHRT_EMPTY_ROWS_PENALTY = 3, /* It scores its own score, bias included, plus hidden_score. */
  FLASHRT_EMPTY_ROWS_NAN = 4, /* As zero, but a row with no score or sink above -infinity is NaN. */
  FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS = 5 /* It scores hidden_score plus its ALiBi and bias. */
};

/* The greatest score that `score_type` rounds. flashrt/thresholds.h derives it. */
#define FLASHRT_ROUNDED_SCORE (-256.0F)

/* An open side of a window. */
#define FLASHRT_UNBOUNDED (-1)

/* A strided view of up to four axes, whose sizes follow from the problem. Strides count elements
 * and may be zero, to broadcast an input, or negative. Strides past the view's own axes are
 * ignored. `data` is aligned to one element; when it is null an optional view is absent. */
typedef struct flashrt_view {
  void *data;
  flashrt_dtype dtype;
  int32_t reserved; /* Zero. */
  int64_t strides[4];
} flashrt_view;

/* One attention problem. Start from flashrt_attention_init().
 *
 * Axes are named b (sequence), h (query head), g (KV head), i (query), j (key) and d (width).
 * Queries and keys are each addressed in one of these ways:
 *
 * - Dense. Every sequence has `query_length` queries, or `key_length` keys.
 * - Packed. With `query_starts` or `key_starts`, sequence b owns the tokens from starts[b] up to
 *   starts[b + 1]. The token axis of query, output and lse (or of key and value) counts those
 *   tokens, their b stride is ignored, and `query_length` (or `key_length`) bounds every length.
 * - Paged. With `page_table`, sequence b has key_lengths[b] keys, at most `key_length`. Key j lies
 *   in page page_table[b, j / page_size] at slot j % page_size, and the axes of key and value are
 *   [page, g, slot, d].
 *
 * In every other view, i and j count from the start of their sequence. */
typedef struct flashrt_attention_params {
  uint64_t struct_size; /* Of this release or an earlier one; later fields take their defaults. */
  flashrt_device device;
  int32_t threads; /* On the CPU; 0 takes OpenMP's default. */

  int64_t batch;
  int64_t query_heads; /* A multiple of kv_heads. */
  int64_t kv_heads;
  int64_t query_length;
  int64_t key_length;
  int64_t key_width;
  int64_t value_width;

  /* All four are f32, f16 or bf16 alike, except that key and value may both be i8, or both
   * f8E4M3FN. The output overlaps neither itself nor an input. Values that are the first columns of
   * the keys, with the same `data` and strides as in latent attention, are read with them. */
  flashrt_view query;  /* [b, h, i, d] */
  flashrt_view key;    /* [b, g, j, d] */
  flashrt_view value;  /* [b, g, j, d] */
  flashrt_view output; /* [b, h, i, d] */
  flashrt_view lse;    /* [b, h, i] f32, optional: the natural log of each row's sum. */

  /* Scores. Every view from here on is optional. */
  float scale;                /* NaN stands for 1 / sqrt(key_width). */
  float cap;                  /* Positive, or 0 for none. */
  flashrt_view runtime_scale; /* [] f32; takes the place of `scale`. */
  flashrt_view slopes;        /* [b, h] f32, for ALiBi. */
  flashrt_view bias;          /* [b, h, i, j] f32, f16 or bf16. */
  flashrt_view sinks;         /* [h] f32 */

  /* Visibility. */
  int32_t causal; /* 0 or 1. */
  flashrt_alignment alignment;
  int64_t window_left; /* Inclusive distances from a query's position, or FLASHRT_UNBOUNDED. */
  int64_t window_right;
  flashrt_view offsets;        /* [b] i32 or i64; takes the place of `alignment`. */
  flashrt_view query_valid;    /* [b, i] bool */
  flashrt_view key_valid;      /* [b, j] bool */
  flashrt_view query_segments; /* [b, i] i32 or i64, given together with key_segments. */
  flashrt_view key_segments;   /* [b, j] of the same type. */
  flashrt_view mask;           /* [b, h, i, j] bool; true is visible. */
  flashrt_empty_rows empty_rows;
  float hidden_score; /* Finite and at most -9984, for the finite masks. */

  /* Packed and paged addressing. The tables are i32 or i64. */
  flashrt_view query_starts; /* [batch + 1], never decreasing, within 0 to query_tokens. */
  flashrt_view key_starts;   /* [batch + 1], never decreasing, within 0 to key_tokens. */
  int64_t query_tokens;
  int64_t key_tokens;
  flashrt_view page_table;  /* [b, ceil(key_length / page_size)]; used ids are below page_count. */
  flashrt_view key_lengths; /* [b] */
  int64_t page_size;
  int64_t page_count;

  /* Dropout, unless keys are paged. Whether an element is kept depends only on the seed, the
   * offset, b, first_head + h, i and j, by the rule in flashrt/dropout.h. Kept probabilities are
   * scaled by 1 / (1 - dropout). Neither lse nor the mean that an empty row gives is affected. */
  float dropout;             /* At least 0 and below 1. */
  int32_t first_head;        /* Not negative; for a caller that holds a slice of the heads. */
  flashrt_view dropout_seed; /* [2] i64: the seed, then the offset. Needed unless dropout is 0. */
  /* [b, h, i, j] f32, an output for debugging: the softmax before dropout, with the sign bit set
   * where dropout drops, even on a zero. Elements past a sequence's lengths become +0. */
  flashrt_view probabilities;

  /* CUDA only. Without a workspace a call is as right, but cannot split long keys across blocks. */
  void *stream; /* A CUstream; null is the default stream. */
  void *workspace;
  uint64_t workspace_size;

  /* Release 0.1 ends here. */

  /* f16 or bf16, for graphs that add their mask in 16 bits: a final score at or below
   * FLASHRT_ROUNDED_SCORE is rounded to this type, and may overflow. f32 rounds nothing. */
  flashrt_dtype score_type;
  int32_t reserved; /* Zero. */

  const struct flashrt_functions *functions; /* Optional; see flashrt/functions.h. */

  /* Optional, for 8-bit keys and values, which have no backward pass. Each row stands for its
   * elements times its scale. Scales are addressed like the keys: dense, packed or paged. With a
   * stride of zero for b and j there is one for each head. */
  flashrt_view key_scale;   /* [b, g, j] f32 */
  flashrt_view value_scale; /* [b, g, j] f32 */
} flashrt_attention_params;

/* What the backward pass takes and gives beyond the forward call's parameters. Start from
 * flashrt_gradients_init(). Each view has the axes and the addressing of the one that it is named
 * after, and strides of its own. Results are stored, not added to, and overlap nothing. */
typedef struct flashrt_attention_gradients {
  uint64_t struct_size;

  flashrt_view grad_output; /* Input, of the query's type. */
  flashrt_view grad_lse;    /* Input, f32, optional. */

  /* Results, of the query's type. Packed tokens that belong to no sequence are left alone. */
  flashrt_view grad_query;
  flashrt_view grad_key; /* Summed over the heads of a group, as is grad_value. */
  flashrt_view grad_value;

  /* Optional results in f32, all of whose elements are written. An axis of grad_bias whose stride
   * is 0 has one element, which holds the sum over that axis. */
  flashrt_view grad_bias;
  flashrt_view grad_sinks;
} flashrt_attention_gradients;

/* A run of one sequence's queries over a paged cache, laid out as DeepSpeed's eight int32. */
typedef struct flashrt_atom {
  const int32_t *pages; /* The sequence's page ids, on the same device as the atom. */
  int32_t first_query;  /* On the token axis of query and output. */
  int32_t query_count;
  int32_t page_count;
  int32_t key_count;
  int32_t position; /* Of the first query among the keys. */
  int32_t unused;
} flashrt_atom;

/* Sets the size and every default: the CPU, the default scale, no window and no optional view. */
static inline void flashrt_attention_init(flashrt_attention_params *params) {
  __builtin_memset(params, 0, sizeof *params);
  params->struct_size = sizeof *params;
  params->scale = __builtin_nanf("");
  params->window_left = FLASHRT_UNBOUNDED;
  params->window_right = FLASHRT_UNBOUNDED;
}

static inline void flashrt_gradients_init(flashrt_attention_gradients *gradients) {
  __builtin_memset(gradients, 0, sizeof *gradients);
  gradients->struct_size = sizeof *gradients;
}

/* The reason for this thread's latest failure. It lasts until the thread's next call. */
FLASHRT_API const char *flashrt_last_error(void);

/* Succeeds if the device can be used. */
FLASHRT_API flashrt_status flashrt_device_available(flashrt_device device);

/* Succeeds if the problem is valid and its device has a kernel for it, whose name is stored in
 * `*kernel` unless that is null. Reads no buffer. */
FLASHRT_API flashrt_status flashrt_attention_supported(const flashrt_attention_params *params,
                                                       const char **kernel);

/* Stores how many bytes of device memory, aligned to 16, the problem can put to use. */
FLASHRT_API flashrt_status flashrt_attention_workspace_size(const flashrt_attention_params *params,
                                                            uint64_t *bytes);

/* Computes attention on buffers that lie on the device. On CUDA this only launches kernels on
 * `stream`: it neither allocates nor synchronises, so it can be captured in a graph. */
FLASHRT_API flashrt_status flashrt_attention_forward(const flashrt_attention_params *params);

/* The same for buffers in host memory. On CUDA it copies them to the card and back, and waits. */
FLASHRT_API flashrt_status flashrt_attention_forward_staged(const flashrt_attention_params *params);

/* flashrt_attention_forward() over `batch` atoms, each of which counts as a sequence. They take the
 * place of query_starts, page_table, key_lengths, offsets and alignment; `query_length` and
 * `key_length` bound their counts. DeepSpeed's attention is this with `causal` set. */
FLASHRT_API flashrt_status flashrt_attention_forward_atoms(const flashrt_attention_params *params,
                                                           const flashrt_atom *atoms);

/* Computes gradients on buffers that lie on the device, the same bit for bit from run to run.
 * `params` is as in the forward call, dense or packed, but `output` and `lse` are inputs that hold
 * what that call gave, and `probabilities` is ignored. On CUDA this only launches kernels, and
 * needs a workspace of flashrt_attention_backward_workspace_size() bytes. */
FLASHRT_API flashrt_status flashrt_attention_backward(const flashrt_attention_params *params,
                                                      const flashrt_attention_gradients *gradients);

/* The same for buffers in host memory, with no need of a workspace. */
FLASHRT_API flashrt_status flashrt_attention_backward_staged(
    const flashrt_attention_params *params, const flashrt_attention_gradients *gradients);

/* Stores how many bytes of device memory, aligned to 16, the backward pass needs: none on the host.
 * Reads no buffer, and fails if the device has no kernel for the problem. */
FLASHRT_API flashrt_status flashrt_attention_backward_workspace_size(
    const flashrt_attention_params *params, const flashrt_attention_gradients *gradients,
    uint64_t *bytes);

/* Checks the contents of the tables of lengths and pages, or of `atoms` unless that is null. Calls
 * on host memory do so themselves. On CUDA this waits for `stream` and reads the tables back. */
FLASHRT_API flashrt_status flashrt_attention_validate(const flashrt_attention_params *params,
                                                      const flashrt_atom *atoms);

/* A CUDA launch cannot fail on a bad table, which it would have to wait for. It stays in bounds,
 * makes that sequence's part of every result NaN, and leaves the reason on the card. This waits for
 * `stream`, fails with the first such reason that any launch in its context has left since the last
 * time, and forgets it. On other devices calls fail at once, so this succeeds. */
FLASHRT_API flashrt_status flashrt_deferred_error(flashrt_device device, void *stream);

/* Splits a batch of packed queries over a paged cache into atoms of similar cost, dearest sequence
 * first, of at most `max_queries` queries each. query_starts, key_lengths and offsets must lie in
 * host memory. The atoms point into page_table, whose rows must be contiguous i32; it is not read,
 * so it may lie on a card. Stores how many atoms there are in `*count`, and the atoms themselves
 * unless `atoms` is null. `workers` is how many atoms the device runs at once for each KV head. */
FLASHRT_API flashrt_status flashrt_plan_atoms(const flashrt_attention_params *params,
                                              int32_t max_queries, int32_t workers,
                                              flashrt_atom *atoms, int64_t capacity,
                                              int64_t *count);

/* Any sizes are right, but these fill a kernel's tiles. */
typedef struct flashrt_block_sizes {
  int64_t queries;   /* Of an atom or a prefill chunk, counted over the heads of a group. */
  int64_t page_size; /* The keys in one step of the main loop. */
} flashrt_block_sizes;

/* Stores the sizes that suit paged attention on `target`, which is "cpu" or a name such as "sm_80",
 * and need not be present. On CUDA they are the tile of the kernel that runs a call with enough
 * queries to fill the card, and no ALiBi, bias, padding, segments or mask. */
FLASHRT_API flashrt_status flashrt_preferred_block_sizes(const char *target, flashrt_dtype dtype,
                                                         int64_t key_width, int64_t value_width,
                                                         flashrt_block_sizes *sizes);

#ifdef __cplusplus
}
#endif

#endif /* FLASHRT_FLASHRT_H */
