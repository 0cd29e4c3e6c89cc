/* Turns a stored plan into one that runs, falling from backend to backend. */
#include <stdlib.h>

#include "model.h"

static const HsStoredPlan *plan_for(const HsStoredCase *stored, uint32_t backend) {
  for (uint32_t i = 0; i < stored->plan_count; i++) {
    if (stored->plans[i].backend == backend) return &stored->plans[i];
  }
  return NULL;
}

static HsStatus instantiate(HsModel *model, const HsStoredPlan *stored, HsPlan **plan,
                            HsError *error) {
  if (!stored) return hs_fail(error, HS_UNSUPPORTED, "takes no part of this method");
  const Candidate *own = &model->candidates[stored->backend];
  const Candidate *portable = &model->candidates[PORTABLE];
  if (model->is_strict && !portable->is_named && stored->portable_step_count) {
    return hs_fail(error, HS_UNSUPPORTED,
                   "is ruled out by HS_LOAD_STRICT: %u of its plan's %u steps run on portable",
                   (unsigned)stored->portable_step_count, (unsigned)stored->step_count);
  }
  Requests requests = {model, stored};
  HsPlanSource source = {.bytes = stored->code,
                         .size = stored->code_size,
                         .backend_count = own == portable ? 1 : 2,
                         .backends = (const HsBackend *[]){own->backend, portable->backend},
                         .options = (const HsOptions *[]){own->options, portable->options},
                         .weights = hs_weight_source(&requests)};
  HsFailure failure;
  HsStatus status = hs_plan_create(model->session, &source, plan, &failure);
  /* The originals of weights that were packed are not read again. */
  if (model->mapping) hs_drop_pages(model->mapping, model->size);
  if (status == HS_OK) return HS_OK;
  return hs_fail(error, status, "fails to prepare step %d: %.1900s", (int)failure.step,
                 failure.error.message);
}

static HsStatus try_in_order(HsModel *model, const HsStoredCase *stored, Ready *ready,
                             HsError *skipped) {
  bool may_fall = model->choice != BY_NAME || !stored->plans[PORTABLE].step_count;
  HsStatus status = HS_OK;
  for (uint32_t i = 0; i < (may_fall ? model->order_count : 1); i++) {
    HsError reason;
    ready->stored = plan_for(stored, model->order[i]);
    status = instantiate(model, ready->stored, &ready->plan, &reason);
    if (status == HS_OK) break;
    append(skipped, "%s %s\n", model->bundle->backends[model->order[i]].name, reason.message);
  }
  return status;
}

HsStatus hs_make_ready(HsModel *model, const HsStoredCase *stored, Ready *ready, HsError *error) {
  HsError skipped = model->skipped;
  HsStatus status = stored->plan_count ? try_in_order(model, stored, ready, &skipped) : HS_OK;
  size_t length = strlen(skipped.message);
  if (status != HS_OK) {
    return hs_fail(error, status, "no backend that was chosen can run it:\n%.*s", (int)length - 1,
                   skipped.message);
  }
  if ((ready->skipped = malloc(length + 1))) {
    memcpy(ready->skipped, skipped.message, length + 1);
    return HS_OK;
  }
  if (ready->plan) hs_plan_destroy(ready->plan);
  ready->plan = NULL;
  return no_memory(error);
}
