/* Runs a function of the C library as a step of its own. XNNPACK's exp, log, sin and cos lose
 * accuracy as the argument grows, and give ordinary numbers for NaN, infinities or huge values. */
#include <math.h>

#include "plugin.h"

enum { ELEMENTS_PER_TASK = 4096 };

/* The order is that of `LIBM` in support.py. */
static LibmFunction *const functions[] = {expf, logf, sinf, cosf, expm1f};

bool is_libm_step(const HsInitArgs *args) {
  return args->blob_size == 2 * sizeof(HsWord) && ((const HsWord *)args->blob)->integer == 0;
}

static bool is_float32(const HsTensor *tensor) {
  return tensor->type_code == HS_TYPE_FLOAT && tensor->type_bits == 32;
}

HsStatus find_libm_function(const HsInitArgs *args, LibmFunction **function, HsError *error) {
  uint64_t index = (uint64_t)((const HsWord *)args->blob)[1].integer;
  if (index >= HS_COUNT(functions) || args->input_count != 1 || args->output_count != 1 ||
      !is_float32(args->inputs) || !is_float32(args->outputs) ||
      hs_element_count(args->inputs) != hs_element_count(args->outputs))
    return hs_fail(error, HS_INVALID_ARGUMENT, "the blob is damaged");
  *function = functions[index];
  return HS_OK;
}

typedef struct Loop {
  LibmFunction *function;
  const float *input;
  float *output;
  int64_t count;
} Loop;

static void run_task(void *argument, int64_t index, int32_t worker) {
  (void)worker;
  const Loop loop = *(const Loop *)argument;
  int64_t first = index * ELEMENTS_PER_TASK;
  for (int64_t i = first; i < first + ELEMENTS_PER_TASK && i < loop.count; i++)
    loop.output[i] = loop.function(loop.input[i]);
}

void run_libm_function(LibmFunction *function, const HsExecuteArgs *args) {
  Loop loop = {function, args->inputs->data, args->outputs->data, hs_element_count(args->outputs)};
  int64_t tasks = (loop.count + ELEMENTS_PER_TASK - 1) / ELEMENTS_PER_TASK;
  host->parallel_for(args->session, tasks, run_task, &loop);
}
