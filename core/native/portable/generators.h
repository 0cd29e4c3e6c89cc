/* The state of a session's random operators. It outlives executables, so a new shape does not
 * restart a sequence. */
#ifndef HOTSHOE_PORTABLE_GENERATORS_H
#define HOTSHOE_PORTABLE_GENERATORS_H

#include "kernel.h"

/* A session has one generator for each seed, which all nodes with that seed share. */
struct Generator {
  Generator *next;
  int64_t seed; /* It is negative for the nodes that have none. */
  uint64_t key, draws;
};

/* Finds or makes the generator for the call's first attribute, and sets `call->generator`. */
HsStatus attach_generator(Call *call, HsError *error);

#endif
