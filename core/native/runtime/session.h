/* A session runs one call at a time, with one arena and the plans that it used last. */
#ifndef HOTSHOE_RUNTIME_SESSION_H
#define HOTSHOE_RUNTIME_SESSION_H

#include <stdatomic.h>

#include "plan.h"

struct HsSession {
  HsSessionArgs args;
  Plan *plans; /* The most recently used is first. */
  char *arena; /* It serves all the plans, and is as large as the largest that has run. */
  uint64_t arena_size;
  struct BackendState *backend_states;
  HsFailure failure;
  uint64_t search_count;

  /* These belong to the call under way. */
  HsTensor *inputs; /* Its inputs and states, with their data. */
  uint32_t input_capacity;
  bool is_observed;
  atomic_bool is_cancelled;
  int64_t next_poll; /* 0 until the first check. */
};

/* Fails if the call has been cancelled, or if the client's `poll` does. */
HsStatus hs_check_interrupts(HsSession *session);
HsStatus hs_session_reserve(HsSession *session, uint64_t arena_size, HsError *error);
void *hs_session_state(const HsSession *session, const HsBackend *backend);
HsStatus hs_session_set_state(HsSession *session, const HsBackend *backend, void *state,
                              void (*destroy)(void *));

static inline void hs_clear_failure(HsSession *session) {
  HsFailure *failure = &session->failure;
  failure->step = -1;
  failure->error.struct_size = sizeof failure->error;
  failure->error.message[0] = '\0';
  failure->error.hint_offset = 0;
}

static inline void release(HsOwner owner) {
  if (owner.release) owner.release(owner.object);
}

#endif
