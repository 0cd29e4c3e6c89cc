/* What the files behind hotshoe/runtime.h share. */
#ifndef HOTSHOE_EMBEDDING_MODEL_H
#define HOTSHOE_EMBEDDING_MODEL_H

#include <stdatomic.h>

#include "../bundle/internal.h"
#include "../runtime/text.h"

/* One of the bundle's backends, as it is on this device. */
typedef struct Candidate {
  const HsBackend *backend; /* NULL unless it is chosen and usable. */
  bool is_named;
  HsDevice device;
  HsOptions *options;
} Candidate;

typedef enum { BY_RANK, BY_LIST, BY_NAME } Choice;

/* A case whose plan is in the session. */
typedef struct PreparedCase {
  const HsStoredPlan *stored; /* NULL for a constant method. */
  char *skipped;              /* NULL until the case is prepared. */
} PreparedCase;

struct HsModel {
  atomic_bool is_busy;
  void *mapping, *copy; /* At most one is set. */
  uint64_t size;
  HsBundle *bundle;
  int32_t threads;
  HsSession *session;

  Choice choice;
  bool is_strict, has_warned;
  Candidate *candidates; /* One for each of the bundle's backends. */
  uint32_t *order, order_count;
  HsError skipped;

  HsSignature *signatures; /* One for each method. */
  PreparedCase **cases;    /* By method and case. */
  HsState *states;         /* One for each of the bundle's. */
  void **buffers;          /* Room for those of any call. */
  HsWeightStore weights;
};

/* ---- choice.c ---- */

/* Fills in the candidates and their order. */
HsStatus hs_choose_backends(HsModel *model, const HsLoadArgs *args, HsError *error);

/* ---- preparing.c ---- */

/* Adds to the session the plan of the first backend that can run a case. */
HsStatus hs_prepare_case(HsModel *model, uint32_t method, uint32_t number, HsError *error);

/* ---- arguments.c ---- */

/* Checks the inputs' layouts, so that their shapes can be read. */
HsStatus hs_check_inputs(const HsMethod *method, const HsTensor *inputs, HsError *error);
/* Checks the outputs' types and shapes, and the memory of inputs and outputs alike. */
HsStatus hs_check_call(const HsMethod *method, uint32_t number, const HsTensor *inputs,
                       const HsTensor *outputs, HsError *error);

#endif
