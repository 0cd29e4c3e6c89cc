#ifndef HOTSHOE_RUNTIME_PLAN_H
#define HOTSHOE_RUNTIME_PLAN_H

#include "api.h"

/* Where a tensor's data is during a run. */
typedef struct Place {
  int64_t buffer;  /* The caller's buffer, or -1 for the arena. */
  uint64_t offset; /* In the arena. A caller's buffer that is unfit for backends is staged here. */
} Place;

typedef struct PlanStep {
  uint32_t backend_index, input_count, output_count, weight_count;
  HsTensor *tensors; /* Inputs, outputs, then weights. */
  Place *places;     /* Of the inputs and outputs. */
  const void *blob;
  uint64_t blob_size;
  const HsBackend *backend; /* NULL until `executable` is ready. */
  HsExecutable *executable;
} PlanStep;

struct HsPlan {
  HsSession *session;
  uint32_t input_count, buffer_count, tensor_count, step_count;
  uint64_t arena_size, scratch_size, retained_size;
  HsTensor *tensors; /* The first ones are the caller's buffers. The steps' copies follow all. */
  Place *places;
  PlanStep *steps;
};

/* Reads a plan's bytes, checking every count, index and offset. The caller destroys the plan even
 * after a failure, unless it is NULL. */
HsStatus hs_plan_parse(const HsPlanSource *source, HsPlan **plan, HsError *error);
/* With the blob and the tensors alone. */
HsInitArgs hs_init_args(const PlanStep *step);

#endif
