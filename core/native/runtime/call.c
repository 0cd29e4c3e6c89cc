/* A call: finds its plan, adds the states to its buffers, runs it, and advances the states. */
#include "session.h"
#include "states.h"
#include "words.h"

static HsState *state_of(const HsSignature *signature, uint32_t use) {
  return &signature->states[signature->uses[use].state];
}

static bool is_plan_for(const Plan *plan, const HsCall *call, void *const *buffers) {
  const HsSignature *signature = call->signature;
  if (plan->signature != signature) return false;
  for (uint32_t i = 0; i < plan->stated_count; i++) {
    const HsTensor *stated = &plan->stated_inputs[i];
    bool is_state = i >= signature->input_count;
    if (!is_state && !is_alike(stated, &call->inputs[i])) return false;
    void *data = is_state ? state_of(signature, i - signature->input_count)->current : buffers[i];
    if (!has_stated_values(stated, data)) return false;
  }
  return true;
}

/* A linear search with move-to-front, so the list stays in least-recently-used order. */
static Plan *find_plan(HsSession *session, const HsCall *call, void *const *buffers) {
  Plan **link = &session->plans;
  while (*link && !is_plan_for(*link, call, buffers)) link = &(*link)->next;
  Plan *plan = *link;
  if (!plan) return NULL;
  *link = plan->next;
  plan->next = session->plans;
  return session->plans = plan;
}

const HsOwner *hs_find_plan(HsSession *session, const HsCall *call, void *const *buffers) {
  const Plan *plan = find_plan(session, call, buffers);
  return plan ? &plan->owner : NULL;
}

static HsStatus miss(HsSession *session) {
  session->failure.is_miss = true;
  return hs_fail(&session->failure.error, HS_NOT_FOUND, "no plan is ready for these tensors");
}

static HsStatus bind_buffers(HsSession *session, Plan *plan, const HsCall *call,
                             void *const *buffers) {
  const HsSignature *signature = call->signature;
  uint32_t input = 0, output = plan->input_count;
  while (input < signature->input_count) plan->buffers[input++] = *buffers++;
  for (uint32_t i = 0; i < signature->output_count; i++) {
    if (!is_alike(&call->outputs[i], &plan->tensors[output])) return miss(session);
    plan->buffers[output++] = *buffers++;
  }
  for (uint32_t use = 0; use < signature->state_count; use++, input++) {
    HsState *state = state_of(signature, use);
    if (!(plan->buffers[input] = state->current)) return miss(session);
    if (!signature->uses[use].is_written) continue;
    bool is_in_place = plan->aliases[output] == (int32_t)input;
    if (!is_in_place) HS_TRY(hs_reserve_spare(state, &session->failure.error));
    plan->buffers[output++] = is_in_place ? state->current : state->spare;
  }
  return HS_OK;
}

static void advance_states(const Plan *plan, const HsSignature *signature) {
  void *const *written = plan->buffers + plan->input_count + signature->output_count;
  for (uint32_t use = 0; use < signature->state_count; use++) {
    HsState *state = state_of(signature, use);
    if (signature->uses[use].is_written && *written++ != state->current) hs_swap_state(state);
  }
}

HsStatus hs_run(HsSession *session, const HsCall *call, void *const *buffers) {
  hs_clear_failure(session);
  Plan *plan = find_plan(session, call, buffers);
  if (!plan) return miss(session);
  session->failure.plan = plan->owner.object;
  HS_TRY(bind_buffers(session, plan, call, buffers));
  HS_TRY(hs_plan_execute(plan, session, call->times));
  if (!call->keeps_states) advance_states(plan, call->signature);
  return HS_OK;
}
