#include "session.h"

#include <inttypes.h>
#include <stdlib.h>

#include "clock.h"
#include "hotshoe/error.h"
#include "memory.h"
#include "plan_cache.h"
#include "pool.h"

enum { POLL_NANOSECONDS = 100000000 };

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

void hs_session_destroy(HsSession *session) {
  hs_destroy_plans(&session->plans);
  free(session->inputs);
  for (BackendState *first; (first = session->backend_states);) {
    session->backend_states = first->next;
    release(first->state);
    free(first);
  }
  hs_deallocate(session->arena);
  free(session);
}

const HsFailure *hs_session_failure(const HsSession *session) { return &session->failure; }

HsStatus hs_check_interrupts(HsSession *session) {
  const HsClient *client = &session->args.client;
  if (atomic_load_explicit(&session->is_cancelled, memory_order_relaxed)) {
    hs_clear_failure(session);
    return hs_fail(&session->failure.error, HS_CANCELLED, "the call was cancelled");
  }
  if (!client->poll) return HS_OK;
  int64_t now = hs_coarse_nanoseconds();
  if (!session->next_poll) session->next_poll = now + POLL_NANOSECONDS;
  if (now < session->next_poll) return HS_OK;
  HsStatus status = client->poll(client->context);
  session->next_poll = status == HS_OK ? now + POLL_NANOSECONDS : INT64_MAX;
  if (status == HS_OK || status == HS_NOT_FOUND) return HS_OK;
  hs_clear_failure(session);
  return hs_fail(&session->failure.error, HS_CANCELLED, "the call was interrupted");
}

HsStatus hs_session_reserve(HsSession *session, uint64_t arena_size, HsError *error) {
  if (session->arena && arena_size <= session->arena_size) return HS_OK;
  /* A growing KV cache would otherwise need a new arena, and its page faults, at every token. */
  uint64_t roomy = arena_size + arena_size / 2, limit = session->args.most_memory;
  if (session->arena && (!limit || roomy <= limit)) arena_size = roomy;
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
