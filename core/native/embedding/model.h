/* What the files behind hotshoe/runtime.h share. */
#ifndef HOTSHOE_EMBEDDING_MODEL_H
#define HOTSHOE_EMBEDDING_MODEL_H

#include <stdatomic.h>

#include "../bundle/internal.h"
#include "../runtime/memory.h"
#include "../runtime/text.h"

/* One of the bundle's backends, as it is on this device. */
typedef struct Candidate {
  const HsBackend *backend; /* NULL unless it is chosen and usable. */
  bool is_named;
  HsDevice device;
  HsOptions *options;
} Candidate;

typedef enum { BY_RANK, BY_LIST, BY_NAME } Choice;

/* A case that can run. */
typedef struct Ready {
  const HsStoredPlan *stored;
  HsPlan *plan;
  char *skipped;
} Ready;

typedef struct State {
  void *blocks[2];
  void *current, *spare; /* NULL until they are needed. */
  bool is_started;
} State;

typedef struct Made Made;

struct HsModel {
  atomic_bool is_busy;
  void *mapping, *copy; /* At most one is set. */
  uint64_t size;
  HsBundle *bundle;
  int32_t threads;
  HsSession *session;

  Choice choice;
  bool is_strict;
  Candidate *candidates; /* One for each of the bundle's backends. */
  uint32_t *order, order_count;
  HsError skipped;

  Ready **ready;  /* By method and case. */
  State *states;  /* One for each of the bundle's. */
  Made **made;    /* A list for each of the bundle's weights, and one for no weight. */
  void **buffers; /* Room for those of any call. */
};

/* ---- choice.c ---- */

/* Fills in the candidates and their order. */
HsStatus hs_choose_backends(HsModel *model, const HsLoadArgs *args, HsError *error);

/* ---- preparing.c ---- */

/* Makes the plan of the first backend that can run a case. */
HsStatus hs_make_ready(HsModel *model, const HsStoredCase *stored, Ready *ready, HsError *error);

/* ---- store.c ---- */

typedef struct Requests {
  HsModel *model;
  const HsStoredPlan *plan;
} Requests;

HsWeightSource hs_weight_source(Requests *requests);
void hs_free_made(HsModel *model);

/* ---- cases.c ---- */

HsStatus hs_find_case(const HsMethod *method, const HsTensor *inputs, uint32_t *number,
                      HsError *error);
/* The outputs' types and shapes, and the memory of inputs and outputs alike. */
HsStatus hs_check_call(const HsMethod *method, uint32_t number, const HsTensor *inputs,
                       const HsTensor *outputs, HsError *error);

static inline char *data_of(const HsTensor *tensor) {
  return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

#endif
