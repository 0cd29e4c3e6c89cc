#include "session.h"

#include <inttypes.h>
#include <stdlib.h>

#include "hotshoe/error.h"
#include "memory.h"
#include "pool.h"

/* A limit on memory never evicts below this, so that a few alternating shapes stay fast. */
enum { FEWEST_PLANS = 4 };

typedef struct BackendState {
  struct BackendState *next;
  const HsBackend *backend;
  HsOwner state;
} BackendState;

HsSession *hs_session_create(const HsSessionArgs *args) {
  HsSession *session = calloc(1, sizeof *session);
  if (!session) return NULL;
  session->args = *args;
  hs_pool_allow((args->threads > args->cpus ? args->threads : args->cpus) - 1);
  return session;
}

static void destroy_plans(Plan **from) {
  for (Plan *plan; (plan = *from);) {
    *from = plan->next;
    hs_plan_destroy(plan);
  }
}

void hs_session_destroy(HsSession *session) {
  destroy_plans(&session->plans);
  for (BackendState *first; (first = session->backend_states);) {
    session->backend_states = first->next;
    release(first->state);
    free(first);
  }
  hs_deallocate(session->arena);
  free(session);
}

const HsFailure *hs_session_failure(const HsSession *session) { return &session->failure; }

static void evict_plans(HsSession *session) {
  const HsSessionArgs *limits = &session->args;
  uint64_t retained = 0;
  Plan **link = &session->plans;
  for (uint32_t count = 1; *link; count++, link = &(*link)->next) {
    retained += (*link)->retained_size;
    bool is_too_large = limits->most_retained_size && retained > limits->most_retained_size;
    if (limits->most_plans && count > limits->most_plans) break;
    if (is_too_large && count > FEWEST_PLANS) break;
  }
  destroy_plans(link);
}

HsStatus hs_add_plan(HsSession *session, const HsPlanSource *source) {
  hs_clear_failure(session);
  Plan *plan = NULL;
  HsStatus status = hs_plan_parse(source->code, source->code_size, source->backend_count, &plan,
                                  &session->failure.error);
  if (status == HS_OK) status = hs_plan_init(plan, session, source);
  if (status != HS_OK) {
    if (plan) hs_plan_destroy(plan);
    release(source->owner);
    return status;
  }
  plan->signature = source->signature;
  plan->stated_inputs = source->inputs;
  plan->stated_count = source->input_count;
  plan->owner = source->owner;
  plan->retained_size += source->code_size;
  plan->next = session->plans;
  session->plans = plan;
  evict_plans(session);
  return HS_OK;
}

HsStatus hs_session_reserve(HsSession *session, uint64_t arena_size, HsError *error) {
  if (session->arena && arena_size <= session->arena_size) return HS_OK;
  hs_deallocate(session->arena);
  session->arena = hs_allocate(arena_size);
  session->arena_size = arena_size;
  if (session->arena) return HS_OK;
  return hs_fail(error, HS_OUT_OF_MEMORY, "cannot allocate %" PRIu64 " bytes of working memory",
                 arena_size);
}

void *hs_session_state(const HsSession *session, const HsBackend *backend) {
  const BackendState *entry = session->backend_states;
  while (entry && entry->backend != backend) entry = entry->next;
  return entry ? entry->state.object : NULL;
}

HsStatus hs_session_set_state(HsSession *session, const HsBackend *backend, void *state,
                              void (*destroy)(void *)) {
  if (!state || hs_session_state(session, backend)) return HS_INVALID_ARGUMENT;
  BackendState *entry = malloc(sizeof *entry);
  if (!entry) return HS_OUT_OF_MEMORY;
  *entry = (BackendState){session->backend_states, backend, {state, destroy}};
  session->backend_states = entry;
  return HS_OK;
}
