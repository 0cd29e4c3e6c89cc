/* time_calls BUNDLE BACKEND THREADS SECONDS: prints the median seconds of a call, and the sum of
 * its first output. With 0 seconds it makes one call. PLUGIN is the library, if it is not linked.
 */
#include <hotshoe/plugin.h>
#include <hotshoe/runtime.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_TENSORS = 8, MOST_BATCHES = 4096 };

HsStatus hotshoe_xnnpack_entry(const HsHost *host, HsError *error);

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static HsStatus measure(char **words, HsError *error) {
#ifdef PLUGIN
  HS_TRY(hotshoe_open_plugin(PLUGIN, error));
#else
  HS_TRY(hotshoe_register_plugin(hotshoe_xnnpack_entry, error));
#endif
  HsLoadArgs args = {.struct_size = sizeof args, .backend = words[1], .threads = atoi(words[2])};
  HsModel *model;
  HS_TRY(hotshoe_load(words[0], &args, &model, error));
  const HsMethod *method = hotshoe_method(model, 0);
  HsTensor tensors[MOST_TENSORS], *outputs = tensors + method->input_count;
  for (uint32_t i = 0; i < method->input_count + method->output_count; i++) {
    tensors[i] = method->cases[0][i];
    float *data = tensors[i].data = calloc(1, (size_t)hs_byte_count(&tensors[i]));
    for (int64_t j = 0; tensors[i].type_code == HS_TYPE_FLOAT && j < hs_element_count(&tensors[i]);
         j++)
      data[j] = (float)(j % 2);
  }
  HS_TRY(hotshoe_run(model, method, tensors, outputs, error));

  /* In batches, since reading the clock takes about as long as a small call. */
  static double times[MOST_BATCHES];
  int count = 0, batch = 1;
  for (double end = now() + atof(words[3]), start; (start = now()) < end && count < MOST_BATCHES;) {
    for (int i = 0; i < batch; i++) HS_TRY(hotshoe_run(model, method, tensors, outputs, error));
    double taken = now() - start;
    if (taken < 1e-4) {
      batch *= 2;
    } else {
      times[count++] = taken / batch;
    }
  }
  qsort(times, (size_t)count, sizeof *times, compare);
  double sum = 0;
  for (int64_t i = 0; i < hs_element_count(outputs); i++) sum += ((float *)outputs->data)[i];
  printf("%.6g %.9g\n", times[count / 2], sum);
  return HS_OK;
}

int main(int count, char **words) {
  HsError error = {.struct_size = sizeof error, .message = "see the head of time_calls.c"};
  if (count == 5 && measure(words + 1, &error) == HS_OK) return EXIT_SUCCESS;
  fprintf(stderr, "%s\n", error.message);
  return EXIT_FAILURE;
}
