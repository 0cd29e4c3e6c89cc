/* Makes a plan's steps executable, and runs them. */
#include "plan.h"

#include <stdlib.h>

#include "clock.h"
#include "hotshoe/plugin.h"
#include "session.h"
#include "weights.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

enum { SMALLEST_PAGE = 4096 };

static void clear(HsFailure *failure) {
  failure->step = -1;
  failure->error.struct_size = sizeof failure->error;
  failure->error.message[0] = '\0';
}

HsInitArgs hs_init_args(const PlanStep *step) {
  return (HsInitArgs){
      .struct_size = sizeof(HsInitArgs),
      .input_count = step->input_count,
      .output_count = step->output_count,
      .weight_count = step->weight_count,
      .blob_size = step->blob_size,
      .blob = step->blob,
      .inputs = step->tensors,
      .outputs = step->tensors + step->input_count,
      .weights = step->tensors + step->input_count + step->output_count,
  };
}

static HsStatus init_steps(HsPlan *plan, const HsPlanSource *source, HsFailure *failure) {
  uint32_t first_weight = 0;
  for (uint32_t i = 0; i < plan->step_count; i++) {
    PlanStep *step = &plan->steps[i];
    const HsBackend *backend = source->backends[step->backend_index];
    HsWeights store = {&source->weights, step->backend_index, first_weight, step->weight_count};
    HsInitArgs args = hs_init_args(step);
    args.options = source->options[step->backend_index];
    args.weight_store = &store;
    args.session = plan->session;
    clear(failure);
    failure->step = (int32_t)i;
    HS_TRY(backend->init(backend->context, &args, &step->executable, &failure->error));
    step->backend = backend;
    if (args.scratch_size > INT64_MAX / 2) {
      return hs_fail(&failure->error, HS_OUT_OF_MEMORY, "it asks for too much working memory");
    }
    if (plan->scratch_size < args.scratch_size) plan->scratch_size = args.scratch_size;
    plan->retained_size += args.retained_size;
    first_weight += step->weight_count;
  }
  return HS_OK;
}

HsStatus hs_plan_create(HsSession *session, const HsPlanSource *source, HsPlan **result,
                        HsFailure *failure) {
  clear(failure);
  HsPlan *plan = NULL;
  HsStatus status = hs_plan_parse(source, &plan, &failure->error);
  if (!plan) return status;
  plan->session = session;
  if (status == HS_OK) status = init_steps(plan, source, failure);
  if (status == HS_OK) {
    *result = plan;
  } else {
    hs_plan_destroy(plan);
  }
  return status;
}

uint64_t hs_plan_retained_size(const HsPlan *plan) { return plan->retained_size; }

void hs_plan_destroy(HsPlan *plan) {
  for (uint32_t i = 0; i < plan->step_count; i++) {
    const PlanStep *step = &plan->steps[i];
    if (step->backend) step->backend->destroy(step->backend->context, step->executable);
  }
  free(plan->steps);
  free(plan->places);
  free(plan->tensors);
  free(plan);
}

/* Backends may read past a tensor's end. That is harmless if it stays on the tensor's last page. */
static bool is_fit_for_backends(const void *buffer, int64_t size) {
#ifdef __SANITIZE_ADDRESS__
  if (size > 0 && __asan_region_is_poisoned((char *)buffer + size, HS_PADDING)) return false;
#endif
  uintptr_t last = (uintptr_t)buffer + (uintptr_t)size - 1;
  return size > 0 && (uintptr_t)buffer % HS_TENSOR_ALIGNMENT == 0 &&
         last % SMALLEST_PAGE + HS_PADDING < SMALLEST_PAGE;
}

HsStatus hs_plan_run(HsPlan *plan, void *const *buffers, HsFailure *failure) {
  return hs_plan_run_timed(plan, buffers, NULL, failure);
}

HsStatus hs_plan_run_timed(HsPlan *plan, void *const *buffers, int64_t *times, HsFailure *failure) {
  clear(failure);
  HsSession *session = plan->session;
  uint64_t scratch_offset = (plan->arena_size + HS_ALIGNMENT - 1) / HS_ALIGNMENT * HS_ALIGNMENT;
  HS_TRY(hs_session_reserve(session, scratch_offset + plan->scratch_size, &failure->error));

  for (uint32_t i = 0; i < plan->buffer_count; i++) {
    HsTensor *tensor = &plan->tensors[i];
    int64_t size = hs_byte_count(tensor);
    bool fit = is_fit_for_backends(buffers[i], size);
    tensor->data = fit ? buffers[i] : session->arena + plan->places[i].offset;
    if (!fit && size && i < plan->input_count) memcpy(tensor->data, buffers[i], (size_t)size);
  }

  for (uint32_t i = 0; i < plan->step_count; i++) {
    const PlanStep *step = &plan->steps[i];
    for (uint32_t j = 0; j < step->input_count + step->output_count; j++) {
      Place place = step->places[j];
      step->tensors[j].data =
          place.buffer < 0 ? session->arena + place.offset : plan->tensors[place.buffer].data;
    }
    HsExecuteArgs args = {
        .struct_size = sizeof args,
        .input_count = step->input_count,
        .output_count = step->output_count,
        .inputs = step->tensors,
        .outputs = step->tensors + step->input_count,
        .scratch = session->arena + scratch_offset,
        .session = session,
    };
    failure->step = (int32_t)i;
    if (times) times[i] = hs_nanoseconds();
    HS_TRY(
        step->backend->execute(step->backend->context, step->executable, &args, &failure->error));
  }
  if (times) times[plan->step_count] = hs_nanoseconds();

  for (uint32_t i = plan->input_count; i < plan->buffer_count; i++) {
    const HsTensor *tensor = &plan->tensors[i];
    int64_t size = hs_byte_count(tensor);
    if (size && tensor->data != buffers[i]) memcpy(buffers[i], tensor->data, (size_t)size);
  }
  return HS_OK;
}
