/* A user of release 0.1, which calls each of its functions. Never edit this file. */
#undef NDEBUG
#include <flashrt/flashrt.h>

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) check(call, #call)

static void check(flashrt_status status, const char *call) {
  if (status != FLASHRT_OK) {
    fprintf(stderr, "%s: %s\n", call, flashrt_last_error());
    exit(1);
  }
}

/* Two tokens of width 2. */
static flashrt_view rows(float *data) {
  return (flashrt_view){.data = data, .dtype = FLASHRT_F32, .strides = {0, 0, 2, 1}};
}

static flashrt_view table(int32_t *data) {
  return (flashrt_view){.data = data, .dtype = FLASHRT_I32, .strides = {1, 1}};
}

/* Compares, and spoils the result for the next call. */
static void expect(float *actual, const float *expected) {
  for (int i = 0; i < 4; ++i) {
    assert(fabsf(actual[i] - expected[i]) < 1e-5F);
    actual[i] = NAN;
  }
}

int main(void) {
  /* The first query sees one key. The second favours the first key three to one. */
  float q[] = {0, 0, logf(3), 0}, k[] = {1, 0, 0, 1}, v[] = {4, 0, 0, 8}, y[4], lse[2];
  const float result[] = {4, 0, 3, 2};

  /* A later library must not read past the end of either struct, where there is rubbish. */
  struct {
    flashrt_attention_params params;
    char rubbish[1024];
    flashrt_attention_gradients gradients;
    char more_rubbish[1024];
  } memory;
  memset(&memory, 0xA5, sizeof memory);
  flashrt_attention_params *params = &memory.params;
  flashrt_attention_gradients *gradients = &memory.gradients;

  flashrt_attention_init(params);
  params->batch = params->query_heads = params->kv_heads = 1;
  params->query_length = params->key_length = params->key_width = params->value_width = 2;
  params->scale = 1;
  params->causal = 1;
  params->query = rows(q);
  params->key = rows(k);
  params->value = rows(v);
  params->output = rows(y);
  params->lse = (flashrt_view){.data = lse, .dtype = FLASHRT_F32, .strides = {0, 0, 1}};

  const char *kernel = NULL;
  uint64_t bytes = 0;
  CHECK(flashrt_device_available(FLASHRT_DEVICE_CPU));
  CHECK(flashrt_attention_supported(params, &kernel));
  assert(kernel);
  CHECK(flashrt_attention_workspace_size(params, &bytes));
  CHECK(flashrt_attention_forward(params));
  expect(y, result);
  CHECK(flashrt_attention_forward_staged(params));
  assert(fabsf(lse[0]) < 1e-5F && fabsf(lse[1] - logf(4)) < 1e-5F);

  /* The gradients of y[2], whose scores have the gradients 3/4 and -3/4. */
  float dy[] = {0, 0, 1, 0}, dq[4], dk[4], dv[4];
  flashrt_gradients_init(gradients);
  gradients->grad_output = rows(dy);
  gradients->grad_query = rows(dq);
  gradients->grad_key = rows(dk);
  gradients->grad_value = rows(dv);
  CHECK(flashrt_attention_backward_workspace_size(params, gradients, &bytes));
  for (int staged = 0; staged < 2; ++staged) {
    CHECK((staged ? flashrt_attention_backward_staged : flashrt_attention_backward)(params,
                                                                                    gradients));
    expect(dq, (float[]){0, 0, 0.75F, -0.75F});
    expect(dk, (float[]){0.75F * q[2], 0, -0.75F * q[2], 0});
    expect(dv, (float[]){0.75F, 0, 0.25F, 0});
  }
  expect(y, result);

  /* The same problem, with packed queries and one page of keys. */
  int32_t starts[] = {0, 2}, pages[] = {0}, lengths[] = {2};
  params->query_starts = table(starts);
  params->page_table = table(pages);
  params->key_lengths = table(lengths);
  params->query_tokens = params->page_size = 2;
  params->page_count = 1;
  CHECK(flashrt_attention_validate(params, NULL));
  CHECK(flashrt_attention_forward(params));
  expect(y, result);

  flashrt_block_sizes sizes;
  CHECK(flashrt_preferred_block_sizes("cpu", FLASHRT_F32, 2, 2, &sizes));
  assert(sizes.queries > 0 && sizes.page_size > 0);
  flashrt_atom atoms[2];
  CHECK(flashrt_plan_atoms(params, 1, 1, atoms, 2, &params->batch));
  assert(params->batch == 2);
  params->query_starts = params->page_table = params->key_lengths = (flashrt_view){0};
  CHECK(flashrt_attention_forward_atoms(params, atoms));
  expect(y, result);

  params->kv_heads = 2;
  assert(flashrt_attention_forward_atoms(params, atoms) == FLASHRT_INVALID_ARGUMENT);
  assert(*flashrt_last_error());
  return 0;
}
