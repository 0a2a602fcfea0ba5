#include "model.h"

#include <stdio.h>

int main(void) {
  /* The first query has no preference, and the second favours the first key three to one. */
  const float q[] = {0, 0, 1.0986123F, 0}, k[] = {1, 0, 0, 1}, v[] = {4, 0, 0, 8};
  model_results results;
  const char *failure = model_run(q, k, v, &results);
  if (failure)
    return puts(failure), 1;
  const float *y = results.out0;
  printf("%.3f %.3f, %.3f %.3f\n", y[0], y[1], y[2], y[3]);
  model_free(&results);
  return 0;
}
