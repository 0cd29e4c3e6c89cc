/* The functions of hotshoe/runtime.h that run a model, and the states that it keeps. */
#include "model.h"

enum { PAGE = 4096 };

/* What the first release's HsPlacement has. */
#define SMALLEST_PLACEMENT (offsetof(HsPlacement, skipped) + sizeof(void *))

static HsStatus enter(HsModel *model, HsError *error) {
  if (!model) return hs_fail(error, HS_INVALID_ARGUMENT, "the model is NULL");
  if (!atomic_exchange_explicit(&model->is_busy, true, memory_order_acquire)) return HS_OK;
  return hs_fail(error, HS_INVALID_ARGUMENT,
                 "the model is in another call; take turns, or load it once for each thread");
}

static HsStatus leave(HsModel *model, HsStatus status) {
  atomic_store_explicit(&model->is_busy, false, memory_order_release);
  return status;
}

typedef struct Target {
  const HsStoredMethod *method;
  uint32_t number;
  Ready *ready;
} Target;

static HsStatus find_target(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                            Target *target, HsError *error) {
  const HsBundle *bundle = model->bundle;
  uint32_t index = 0;
  while (index < bundle->method_count && method != &bundle->methods[index].shown) index++;
  if (index == bundle->method_count) {
    hs_fail(error, HS_NOT_FOUND, "the method is NULL, or another model's; this one has ");
    for (uint32_t i = 0; i < bundle->method_count; i++)
      append(error, "%s'%s'", i ? ", " : "", bundle->methods[i].shown.name);
    return HS_NOT_FOUND;
  }
  HS_TRY(hs_find_case(method, inputs, &target->number, error));
  target->method = &bundle->methods[index];
  target->ready = &model->ready[index][target->number];
  if (target->ready->skipped) return HS_OK;
  return hs_make_ready(model, &target->method->cases[target->number], target->ready, error);
}

static HsStatus prepare(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                        HsPlacement *placement, HsError *error) {
  if (placement && placement->struct_size < SMALLEST_PLACEMENT)
    return hs_fail(error, HS_INVALID_ARGUMENT, "set `struct_size` to sizeof(HsPlacement)");
  Target target = {0};
  HS_TRY(find_target(model, method, inputs, &target, error));
  if (!placement) return HS_OK;
  uint32_t backend = target.ready->stored ? target.ready->stored->backend : PORTABLE;
  placement->case_index = target.number;
  placement->backend = model->bundle->backends[backend].name;
  placement->device = model->candidates[backend].device.description;
  placement->skipped = target.ready->skipped;
  return HS_OK;
}

HS_EXPORT HsStatus hotshoe_prepare(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                                   HsPlacement *placement, HsError *error) {
  HS_TRY(enter(model, error));
  return leave(model, prepare(model, method, inputs, placement, error));
}

/* Placed so that `hs_plan_run` need not copy it: aligned, and ending early in a page. */
static void *allocate_state(const HsTensor *tensor, void **block) {
  uint64_t size = (uint64_t)hs_byte_count(tensor);
  if (!(*block = hs_allocate(size + PAGE))) return NULL;
  uintptr_t last_line = (uintptr_t)(size ? (size - 1) / HS_ALIGNMENT * HS_ALIGNMENT : 0);
  return (char *)*block + (0 - ((uintptr_t)*block + last_line)) % PAGE;
}

static HsStatus start_state(State *state, const HsTensor *first, bool needs_spare, HsError *error) {
  if (!state->current) state->current = allocate_state(first, &state->blocks[0]);
  if (needs_spare && !state->spare) state->spare = allocate_state(first, &state->blocks[1]);
  if (!state->current || (needs_spare && !state->spare))
    return hs_fail(error, HS_OUT_OF_MEMORY, "there is no memory for the model's states");
  if (!state->is_started && first->data) memcpy(state->current, first->data, size_of(first));
  if (!state->is_started && !first->data) memset(state->current, 0, size_of(first));
  state->is_started = true;
  return HS_OK;
}

/* Adds the states to the inputs and to the outputs. */
static HsStatus bind_states(HsModel *model, const Target *target, void **inputs, void **outputs,
                            HsError *error) {
  const HsStoredMethod *method = target->method;
  uint32_t input = method->shown.input_count, output = method->shown.output_count;
  for (const HsStateUse *use = method->states; use < method->states + method->state_count; use++) {
    State *state = &model->states[use->state];
    bool needs_spare = use->is_written && target->ready->stored->in_place[output] != (int32_t)input;
    HS_TRY(start_state(state, &model->bundle->states[use->state], needs_spare, error));
    inputs[input++] = state->current;
    if (use->is_written) outputs[output++] = needs_spare ? state->spare : state->current;
  }
  return HS_OK;
}

static void advance_states(HsModel *model, const HsStoredMethod *method, void *const *written) {
  for (const HsStateUse *use = method->states; use < method->states + method->state_count; use++) {
    State *state = &model->states[use->state];
    if (!use->is_written || *written++ == state->current) continue;
    void *previous = state->current;
    state->current = state->spare;
    state->spare = previous;
  }
}

static HsStatus run(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                    const HsTensor *outputs, HsError *error) {
  Target target = {0};
  HS_TRY(find_target(model, method, inputs, &target, error));
  HS_TRY(hs_check_call(method, target.number, inputs, outputs, error));
  if (!target.ready->plan) {
    for (uint32_t i = 0; i < method->output_count; i++) {
      const HsTensor *constant = &method->cases[target.number][i];
      if (size_of(constant)) memcpy(data_of(&outputs[i]), constant->data, size_of(constant));
    }
    return HS_OK;
  }
  void **taken = model->buffers, **given = taken + method->input_count + target.method->state_count;
  for (uint32_t i = 0; i < method->input_count; i++) taken[i] = data_of(&inputs[i]);
  for (uint32_t i = 0; i < method->output_count; i++) given[i] = data_of(&outputs[i]);
  HS_TRY(bind_states(model, &target, taken, given, error));
  HsFailure failure;
  HsStatus status = hs_plan_run(target.ready->plan, taken, &failure);
  if (status != HS_OK) {
    return hs_fail(error, status, "%.1800s (in '%.100s', with the plan for '%.100s')",
                   failure.error.message, method->name,
                   model->bundle->backends[target.ready->stored->backend].name);
  }
  advance_states(model, target.method, given + method->output_count);
  return HS_OK;
}

HS_EXPORT HsStatus hotshoe_run(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                               const HsTensor *outputs, HsError *error) {
  HS_TRY(enter(model, error));
  return leave(model, run(model, method, inputs, outputs, error));
}

HS_EXPORT HsStatus hotshoe_reset(HsModel *model, HsError *error) {
  HS_TRY(enter(model, error));
  for (uint32_t i = 0; i < model->bundle->state_count; i++) model->states[i].is_started = false;
  return leave(model, HS_OK);
}
