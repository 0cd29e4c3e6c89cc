#ifndef HOTSHOE_RUNTIME_SESSION_H
#define HOTSHOE_RUNTIME_SESSION_H

#include "api.h"

typedef struct BackendState BackendState;

struct HsSession {
  int32_t threads;
  char *arena; /* One for all the session's plans, as large as the largest that has run. */
  uint64_t arena_size;
  BackendState *states;
};

HsStatus hs_session_reserve(HsSession *session, uint64_t arena_size, HsError *error);
void *hs_session_state(const HsSession *session, const HsBackend *backend);
HsStatus hs_session_set_state(HsSession *session, const HsBackend *backend, void *state,
                              void (*release)(void *));

#endif
