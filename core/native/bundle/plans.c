/* Checks that a bundle's plans agree with its index, before any backend sees one. */
#include <stdlib.h>

#include "../portable/portable.h"
#include "../runtime/plan.h"
#include "internal.h"

static HsStatus misfit(HsError *error, const char *what) {
  return hs_fail(error, HS_BAD_DATA, "%s", what);
}

static bool is_portable(const HsStoredPlan *stored, const PlanStep *step) {
  return stored->backend == PORTABLE || step->backend_index == 1;
}

/* `writes` has a zero for each of the caller's buffers. */
static HsStatus check_steps(const Plan *plan, HsStoredPlan *stored, uint32_t *writes,
                            HsError *error) {
  stored->step_count = plan->step_count;
  for (const PlanStep *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    if (is_portable(stored, step)) {
      HsInitArgs args = hs_init_args(step);
      HS_TRY(portable_check(&args, error));
      stored->portable_step_count += !portable_is_core_operator(&args);
    }
    for (uint32_t i = step->input_count; i < step->input_count + step->output_count; i++) {
      int64_t buffer = step->places[i].buffer;
      if (buffer < 0) continue;
      if (!is_alike(&step->tensors[i], &plan->tensors[buffer]))
        return misfit(error, "a step writes a part of an output");
      writes[buffer]++;
    }
  }
  for (uint32_t i = plan->input_count; i < plan->buffer_count; i++) {
    if (writes[i] != (hs_element_count(&plan->tensors[i]) > 0))
      return misfit(error, "an output is not written just once");
  }
  return HS_OK;
}

static HsStatus check_weights(const HsBundle *bundle, const Plan *plan, const int64_t *weights,
                              uint32_t count, HsError *error) {
  uint32_t used = 0;
  for (const PlanStep *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    HsInitArgs args = hs_init_args(step);
    for (uint32_t i = 0; i < args.weight_count; i++, used++) {
      if (used == count || !is_alike(&args.weights[i], &bundle->weights[weights[used]].tensor))
        return misfit(error, "a step's weight is not the one that is stored");
    }
  }
  return used == count ? HS_OK : misfit(error, "it lists weights that no step has");
}

/* A plan, or a derivation, and the tensors that it must take and give. */
typedef struct Expected {
  HsStoredPlan *stored;
  bool is_derivation;
  uint32_t input_count, output_count;
  const HsTensor **buffers;
} Expected;

static HsStatus check_parsed(HsBundle *bundle, const Plan *plan, const Expected *expected,
                             HsError *error) {
  HsStoredPlan *stored = expected->stored;
  bool agrees = plan->input_count == expected->input_count &&
                plan->buffer_count == expected->input_count + expected->output_count;
  for (uint32_t i = 0; agrees && i < plan->buffer_count; i++)
    agrees = is_alike(&plan->tensors[i], expected->buffers[i]);
  if (!agrees) return misfit(error, "its inputs or outputs are not those that are stated");
  uint32_t weight_count = expected->is_derivation ? 0 : stored->weight_count;
  HS_TRY(check_weights(bundle, plan, stored->weights, weight_count, error));

  uint32_t *writes = calloc((size_t)plan->buffer_count + 1, sizeof *writes);
  HsStatus status = writes ? check_steps(plan, stored, writes, error) : no_memory(error);
  free(writes);
  return status;
}

static HsStatus check_plan(HsBundle *bundle, const Expected *expected, HsError *error) {
  const HsStoredPlan *stored = expected->stored;
  Plan *plan = NULL;
  uint32_t backend_count = stored->backend == PORTABLE ? 1 : 2;
  HsStatus status = hs_plan_parse(stored->code, stored->code_size, backend_count, &plan, error);
  if (status == HS_OK) status = check_parsed(bundle, plan, expected, error);
  if (plan) hs_plan_destroy(plan);
  return status;
}

static HsStatus check_derivation(HsBundle *bundle, HsStoredWeight *weight, HsError *error) {
  uint32_t count = weight->derivation.weight_count;
  const HsTensor **buffers = calloc((size_t)count + 1, sizeof *buffers);
  if (!buffers) return no_memory(error);
  for (uint32_t i = 0; i < count; i++)
    buffers[i] = &bundle->weights[weight->derivation.weights[i]].tensor;
  buffers[count] = &weight->tensor;
  HsStatus status =
      check_plan(bundle, &(Expected){&weight->derivation, true, count, 1, buffers}, error);
  free(buffers);
  return status;
}

static HsStatus check_case(HsBundle *bundle, const HsStoredMethod *method, uint32_t number,
                           HsError *error) {
  const HsMethod *shown = &method->shown;
  Expected expected = {.input_count = shown->input_count + method->state_count,
                       .output_count = shown->output_count + method->written_count};
  const HsTensor **next = expected.buffers =
      calloc((size_t)expected.input_count + expected.output_count + 1, sizeof *next);
  if (!next) return no_memory(error);
  const HsTensor *stated = shown->cases[number];
  for (uint32_t i = 0; i < shown->input_count; i++) *next++ = stated++;
  for (uint32_t i = 0; i < method->state_count; i++)
    *next++ = &bundle->states[method->states[i].state];
  for (uint32_t i = 0; i < shown->output_count; i++) *next++ = stated++;
  for (uint32_t i = 0; i < method->state_count; i++) {
    if (method->states[i].is_written) *next++ = &bundle->states[method->states[i].state];
  }
  HsStatus status = HS_OK;
  for (uint32_t i = 0; status == HS_OK && i < method->cases[number].plan_count; i++) {
    expected.stored = &method->cases[number].plans[i];
    status = check_plan(bundle, &expected, error);
  }
  free(expected.buffers);
  return status;
}

HsStatus hs_check_plans(HsBundle *bundle, HsError *error) {
  HsError reason;
  for (uint32_t i = 0; i < bundle->weight_count; i++) {
    HsStoredWeight *weight = &bundle->weights[i];
    HsStatus status = weight->tensor.data ? HS_OK : check_derivation(bundle, weight, &reason);
    if (status == HS_OK) continue;
    return hs_fail(error, status == HS_OUT_OF_MEMORY ? status : HS_BAD_DATA,
                   "it is damaged in the derivation for weight %u (%.1500s); make it again",
                   (unsigned)i, reason.message);
  }
  for (uint32_t i = 0; i < bundle->method_count; i++) {
    const HsStoredMethod *method = &bundle->methods[i];
    for (uint32_t number = 0; number < method->shown.case_count; number++) {
      HsStatus status = check_case(bundle, method, number, &reason);
      if (status == HS_OK) continue;
      return hs_fail(error, status == HS_OUT_OF_MEMORY ? status : HS_BAD_DATA,
                     "it is damaged in a plan for '%.100s' (%.1500s); make it again",
                     method->shown.name, reason.message);
    }
  }
  return HS_OK;
}
