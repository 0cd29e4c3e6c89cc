/* A weight that is another one rearranged is stored as a plan for `portable`, which runs here. */
#include <stdlib.h>

#include "internal.h"

static HsStatus run_recipe(const HsStoredPlan *recipe, HsSession *session, void *const *buffers,
                           HsOptions *options, HsFailure *failure) {
  hs_options_init(options);
  HS_TRY(hs_options_set_string(options, "isa", "auto", &failure->error));
  HsPlanSource source = {.bytes = recipe->code,
                         .size = recipe->code_size,
                         .backend_count = 1,
                         .backends = (const HsBackend *[]){hs_portable()},
                         .options = (const HsOptions *[]){options}};
  HsPlan *plan;
  HS_TRY(hs_plan_create(session, &source, &plan, failure));
  HsStatus status = hs_plan_run(plan, buffers, failure);
  hs_plan_destroy(plan);
  return status;
}

HsStatus hs_bundle_weight(const HsBundle *bundle, uint32_t index, int32_t threads,
                          void *destination, HsError *error) {
  const HsStoredWeight *weight = &bundle->weights[index];
  if (weight->tensor.data) {
    memcpy(destination, weight->tensor.data, size_of(&weight->tensor));
    return HS_OK;
  }
  const HsStoredPlan *recipe = &weight->recipe;
  /* A session of its own, since the caller's is in the middle of an `init`. */
  HsSession *session = hs_session_create(threads, threads);
  void **buffers = calloc((size_t)recipe->weight_count + 1, sizeof *buffers);
  HsOptions *options = malloc(sizeof *options);
  HsFailure failure;
  HsStatus status = session && buffers && options ? HS_OK : no_memory(&failure.error);
  if (status == HS_OK) {
    for (uint32_t i = 0; i < recipe->weight_count; i++)
      buffers[i] = bundle->weights[recipe->weights[i]].tensor.data;
    buffers[recipe->weight_count] = destination;
    status = run_recipe(recipe, session, buffers, options, &failure);
  }
  free(options);
  free(buffers);
  if (session) hs_session_destroy(session);
  if (status == HS_OK) return HS_OK;
  return hs_fail(error, status, "cannot compute weight %u: %.1900s", (unsigned)index,
                 failure.error.message);
}
