/* Declares the functions and types that the plugin's files share. */
#ifndef HOTSHOE_XNNPACK_PLUGIN_H
#define HOTSHOE_XNNPACK_PLUGIN_H

#include "hotshoe/plugin.h"
#include "xnnpack_api.h"

extern const HsHost *host;
extern const HsBackend backend;

static inline HsStatus checked(XnnStatus status, const char *action, HsError *error) {
  if (status == XNN_SUCCESS) return HS_OK;
  if (status == XNN_OUT_OF_MEMORY)
    return hs_fail(error, HS_OUT_OF_MEMORY, "no memory to %s", action);
  return hs_fail(error, HS_INTERNAL, "XNNPACK could not %s (status %d)", action, status);
}

/* ---- session.c: the workspace and threads of a session ---- */

typedef struct Shared {
  HsSession *session;
  XnnWorkspace *workspace;
  Threadpool *threads; /* NULL for one thread. */
} Shared;

HsStatus start_xnnpack(HsError *error);
HsStatus shared_state(HsSession *session, Shared **shared, HsError *error);

/* ---- weights.c: XNNPACK's weights cache, over the host's weight store ---- */

enum { RECIPE_WORDS = 24, MOST_OTHER_SOURCES = 2 };

typedef struct Weight {
  const void *address; /* XNNPACK identifies the weight by this address. */
  bool is_deferred;    /* Nothing is at that address until XNNPACK is about to pack it. */
  bool is_packed;      /* It is the kernel of an operator, and `recipe` is set. */
  void *copy;          /* `mark_packed` may allocate it. */
  double recipe[RECIPE_WORDS];
  uint32_t other_count, others[MOST_OTHER_SOURCES]; /* They index its scales and its bias. */
} Weight;

static inline void add_source(Weight *weight, uint32_t index) {
  if (weight->other_count < MOST_OTHER_SOURCES) weight->others[weight->other_count++] = index;
}

typedef struct Weights {
  XnnWeightsCache cache; /* XNNPACK keeps a pointer to it. The rest is for `init` alone. */
  const HsInitArgs *args;
  Weight *each;
  char *originals[2]; /* These hold one kernel and one bias before packing. */
  void *packed;
  size_t packed_capacity;
  HsStatus status;
  HsError *error;
} Weights;

HsStatus open_weights(Weights *weights, const HsInitArgs *args, HsError *error);
HsStatus weight_address(Weights *weights, uint32_t index, bool deferred, const void **address);
/* XNNPACK's cache key names a kernel by its address, so no two operators may pack from the same
 * one. Where the address is taken, this moves the weight to a copy. False if memory runs out. */
bool mark_packed(Weights *weights, Weight *weight);
/* Frees the buffers that only `init` uses. */
void close_weights(Weights *weights);

/* ---- libm.c: steps that the C library runs ---- */

typedef float LibmFunction(float);

bool is_libm_step(const HsInitArgs *args);
HsStatus find_libm_function(const HsInitArgs *args, LibmFunction **function, HsError *error);
void run_libm_function(LibmFunction *function, const HsExecuteArgs *args);

/* ---- subgraph.c ---- */

/* The caller frees `literals` with the host's `deallocate`, after the runtime. */
HsStatus define_subgraph(XnnSubgraph *subgraph, HsInitArgs *args, Weights *weights,
                         float **literals, HsError *error);

#endif
