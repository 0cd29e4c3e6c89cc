#include "session.h"

#include <inttypes.h>
#include <stdlib.h>

#include "hotshoe/error.h"
#include "memory.h"
#include "pool.h"

struct BackendState {
  BackendState *next;
  const HsBackend *backend;
  void *state;
  void (*release)(void *);
};

HsSession *hs_session_create(int32_t threads, int32_t cpus) {
  HsSession *session = calloc(1, sizeof *session);
  if (!session) return NULL;
  session->threads = threads;
  hs_pool_allow((threads > cpus ? threads : cpus) - 1);
  return session;
}

void hs_session_destroy(HsSession *session) {
  while (session->states) {
    BackendState *first = session->states;
    session->states = first->next;
    if (first->release) first->release(first->state);
    free(first);
  }
  hs_deallocate(session->arena);
  free(session);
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
  const BackendState *entry = session->states;
  while (entry && entry->backend != backend) entry = entry->next;
  return entry ? entry->state : NULL;
}

HsStatus hs_session_set_state(HsSession *session, const HsBackend *backend, void *state,
                              void (*release)(void *)) {
  if (!state || hs_session_state(session, backend)) return HS_INVALID_ARGUMENT;
  BackendState *entry = malloc(sizeof *entry);
  if (!entry) return HS_OUT_OF_MEMORY;
  *entry = (BackendState){session->states, backend, state, release};
  session->states = entry;
  return HS_OK;
}
