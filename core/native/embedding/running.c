/* The functions of hotshoe/runtime.h that run a model. */
#include "../runtime/session.h"
#include "model.h"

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

/* The method and the case that a call is for. */
typedef struct Target {
  uint32_t method, number;
  const PreparedCase *prepared;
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
  HS_TRY(hs_check_inputs(method, inputs, error));
  HS_TRY(hs_find_case(method, inputs, &target->number, error));
  target->method = index;
  target->prepared = &model->cases[index][target->number];
  return target->prepared->skipped ? HS_OK : hs_prepare_case(model, index, target->number, error);
}

static HsStatus prepare(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                        HsPlacement *placement, HsError *error) {
  if (placement && placement->struct_size < SMALLEST_PLACEMENT)
    return hs_fail(error, HS_INVALID_ARGUMENT, "set `struct_size` to sizeof(HsPlacement)");
  Target target = {0};
  HS_TRY(find_target(model, method, inputs, &target, error));
  if (!placement) return HS_OK;
  uint32_t backend = target.prepared->stored ? target.prepared->stored->backend : PORTABLE;
  placement->case_index = target.number;
  placement->backend = model->bundle->backends[backend].name;
  placement->device = model->candidates[backend].device.description;
  placement->skipped = target.prepared->skipped;
  return HS_OK;
}

HS_EXPORT HsStatus hotshoe_prepare(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                                   HsPlacement *placement, HsError *error) {
  HS_TRY(enter(model, error));
  return leave(model, prepare(model, method, inputs, placement, error));
}

static HsStatus start_states(const HsBundle *bundle, const HsSignature *signature, HsError *error) {
  for (uint32_t i = 0; i < signature->state_count; i++) {
    HsState *state = &signature->states[signature->uses[i].state];
    const HsTensor *first = &bundle->states[signature->uses[i].state];
    if (!state->current) HS_TRY(hs_start_state(state, size_of(first), first->data, error));
  }
  return HS_OK;
}

static HsStatus run(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                    const HsTensor *outputs, HsError *error) {
  Target target = {0};
  HS_TRY(find_target(model, method, inputs, &target, error));
  HS_TRY(hs_check_call(method, target.number, inputs, outputs, error));
  if (!target.prepared->stored) {
    for (uint32_t i = 0; i < method->output_count; i++) {
      const HsTensor *constant = &method->cases[target.number][i];
      if (size_of(constant)) memcpy(data_of(&outputs[i]), constant->data, size_of(constant));
    }
    return HS_OK;
  }
  void **next = model->buffers;
  for (uint32_t i = 0; i < method->input_count; i++) *next++ = data_of(&inputs[i]);
  for (uint32_t i = 0; i < method->output_count; i++) *next++ = data_of(&outputs[i]);
  HsCall call = {
      .signature = &model->signatures[target.method], .inputs = inputs, .outputs = outputs};
  HS_TRY(start_states(model->bundle, call.signature, error));
  HsStatus status = hs_run(model->session, &call, model->buffers);
  if (status == HS_OK) return HS_OK;
  return hs_fail(error, status, "%.1800s (in '%.100s', with the plan for '%.100s')",
                 hs_session_failure(model->session)->error.message, method->name,
                 model->bundle->backends[target.prepared->stored->backend].name);
}

HS_EXPORT HsStatus hotshoe_run(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                               const HsTensor *outputs, HsError *error) {
  HS_TRY(enter(model, error));
  atomic_store_explicit(&model->session->is_cancelled, false, memory_order_relaxed);
  return leave(model, run(model, method, inputs, outputs, error));
}

HS_EXPORT void hotshoe_cancel(HsModel *model) {
  if (model) atomic_store_explicit(&model->session->is_cancelled, true, memory_order_relaxed);
}

HS_EXPORT HsStatus hotshoe_reset(HsModel *model, HsError *error) {
  HS_TRY(enter(model, error));
  for (uint32_t i = 0; i < model->bundle->state_count; i++) hs_reset_state(&model->states[i]);
  return leave(model, HS_OK);
}
