/* A session runs one call at a time, with one arena and the plans that it used last. */
#ifndef HOTSHOE_RUNTIME_SESSION_H
#define HOTSHOE_RUNTIME_SESSION_H

#include "plan.h"

struct HsSession {
  HsSessionArgs args;
  Plan *plans; /* The most recently used is first. */
  char *arena; /* It serves all the plans, and is as large as the largest that has run. */
  uint64_t arena_size;
  struct BackendState *backend_states;
  HsFailure failure;
};

HsStatus hs_session_reserve(HsSession *session, uint64_t arena_size, HsError *error);
void *hs_session_state(const HsSession *session, const HsBackend *backend);
HsStatus hs_session_set_state(HsSession *session, const HsBackend *backend, void *state,
                              void (*destroy)(void *));

static inline void hs_clear_failure(HsSession *session) {
  HsFailure *failure = &session->failure;
  failure->is_miss = false;
  failure->step = -1;
  failure->error.struct_size = sizeof failure->error;
  failure->error.message[0] = '\0';
  failure->error.hint_offset = 0;
}

static inline void release(HsOwner owner) {
  if (owner.release) owner.release(owner.object);
}

#endif
