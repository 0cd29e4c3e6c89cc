/* A state is double-buffered: a call writes the spare buffer, and the two are then swapped. */
#ifndef HOTSHOE_RUNTIME_STATES_H
#define HOTSHOE_RUNTIME_STATES_H

#include "api.h"

/* Allocates the spare buffer, unless the state has one. */
HsStatus hs_reserve_spare(HsState *state, HsError *error);
void hs_swap_state(HsState *state);

#endif
