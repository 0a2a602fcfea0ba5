#include <flashrt/flashrt.h>

#include <stdio.h>

static flashrt_view rows(float *data) {
  return (flashrt_view){.data = data, .dtype = FLASHRT_F32, .strides = {0, 0, 2, 1}};
}

int main(void) {
  /* Every key scores alike, so each result is the mean of the values so far. */
  float q[4] = {0}, k[4] = {0}, v[4] = {4, 0, 0, 8}, y[4];

  flashrt_attention_params params;
  flashrt_attention_init(&params);
  params.batch = params.query_heads = params.kv_heads = 1;
  params.query_length = params.key_length = 2;
  params.key_width = params.value_width = 2;
  params.causal = 1;
  params.query = rows(q);
  params.key = rows(k);
  params.value = rows(v);
  params.output = rows(y);
  if (flashrt_device_available(params.device) != FLASHRT_OK)
    params.device = FLASHRT_DEVICE_REFERENCE;
  if (flashrt_attention_forward(&params) != FLASHRT_OK)
    return puts(flashrt_last_error()), 1;

  printf("%g %g, %g %g\n", y[0], y[1], y[2], y[3]);
  return 0;
}
