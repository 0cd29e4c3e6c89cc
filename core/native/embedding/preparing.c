/* Adds a stored plan to the model's session, falling back from backend to backend. */
#include <stdlib.h>

#include "model.h"

typedef struct WeightContext {
  const HsModel *model;
  const HsStoredPlan *plan;
} WeightContext;

/* Without this, the originals and their packed copies would all be in memory at once. */
static void drop_pages(const HsModel *model) {
  if (model->mapping) hs_drop_pages(model->mapping, model->size);
}

static HsStatus read_weight(void *context, uint32_t index, void *destination) {
  const WeightContext *weights = context;
  const HsModel *model = weights->model;
  uint32_t number = (uint32_t)weights->plan->weights[index];
  HsStatus status = hs_bundle_weight(model->bundle, number, model->threads, destination, NULL);
  drop_pages(model);
  return status;
}

static const void *stored_weight(void *context, uint32_t index) {
  const WeightContext *weights = context;
  return weights->model->bundle->weights[weights->plan->weights[index]].tensor.data;
}

/* Within one bundle, numbers serve as keys. Zero is the key of no backend. */
static HsKey key_of(int64_t number) { return (HsKey){{(uint64_t)number + 1}}; }

static HsPlanBackend plan_backend(const HsModel *model, uint32_t index) {
  const Candidate *candidate = &model->candidates[index];
  return (HsPlanBackend){candidate->backend, candidate->options, key_of(index)};
}

/* `source` has the method and the inputs. */
static HsStatus add_plan(HsModel *model, const HsStoredPlan *stored, HsPlanSource source,
                         HsError *error) {
  if (!stored) return hs_fail(error, HS_UNSUPPORTED, "takes no part of this method");
  if (model->is_strict && !model->candidates[PORTABLE].is_named && stored->portable_step_count) {
    return hs_fail(error, HS_UNSUPPORTED,
                   "is ruled out by HS_LOAD_STRICT: %u of its plan's %u steps run on portable",
                   (unsigned)stored->portable_step_count, (unsigned)stored->step_count);
  }
  HsKey *keys = calloc((size_t)stored->weight_count + 1, sizeof *keys);
  if (!keys) return no_memory(error);
  for (uint32_t i = 0; i < stored->weight_count; i++) keys[i] = key_of(stored->weights[i]);
  HsPlanBackend backends[] = {plan_backend(model, stored->backend), plan_backend(model, PORTABLE)};
  WeightContext context = {model, stored};
  source.code = stored->code;
  source.code_size = stored->code_size;
  source.backend_count = HS_COUNT(backends);
  source.backends = backends;
  source.weights = (HsWeightSource){
      .context = &context, .keys = keys, .read = read_weight, .in_place = stored_weight};
  HsStatus status = hs_add_plan(model->session, &source);
  free(keys);
  drop_pages(model);
  if (status == HS_OK) return HS_OK;
  const HsFailure *failure = hs_session_failure(model->session);
  return hs_fail(error, status, "fails to prepare step %d: %.1900s", (int)failure->step,
                 failure->error.message);
}

static const HsStoredPlan *plan_for(const HsStoredCase *stored, uint32_t backend) {
  for (uint32_t i = 0; i < stored->plan_count; i++) {
    if (stored->plans[i].backend == backend) return &stored->plans[i];
  }
  return NULL;
}

static HsStatus try_in_order(HsModel *model, const HsStoredCase *stored, HsPlanSource source,
                             const HsStoredPlan **chosen, HsError *skipped) {
  bool may_fall_back = model->choice != BY_NAME || !stored->plans[PORTABLE].step_count;
  HsStatus status = HS_OK;
  for (uint32_t i = 0; i < (may_fall_back ? model->order_count : 1); i++) {
    HsError reason;
    *chosen = plan_for(stored, model->order[i]);
    status = add_plan(model, *chosen, source, &reason);
    if (status == HS_OK) break;
    append(skipped, "%s %s\n", model->bundle->backends[model->order[i]].name, reason.message);
  }
  return status;
}

static void warn_if_unnamed(HsModel *model, const PreparedCase *prepared) {
  const HsStoredPlan *plan = prepared->stored;
  if (model->has_warned || !plan || !plan->step_count || model->candidates[plan->backend].is_named)
    return;
  model->has_warned = true;
  HsError warning;
  hs_fail(&warning, HS_OK, "none of the named backends takes any part of the model:\n%.1900s",
          prepared->skipped);
  hs_log(HS_LOG_WARNING, model->bundle->backends[plan->backend].name, warning.message);
}

HsStatus hs_prepare_case(HsModel *model, uint32_t method, uint32_t number, HsError *error) {
  const HsStoredMethod *stored = &model->bundle->methods[method];
  PreparedCase *prepared = &model->cases[method][number];
  HsPlanSource source = {.region = method,
                         .inputs = stored->shown.cases[number],
                         .input_count = stored->shown.input_count};
  HsError skipped = model->skipped;
  HsStatus status = HS_OK;
  if (stored->cases[number].plan_count)
    status = try_in_order(model, &stored->cases[number], source, &prepared->stored, &skipped);
  size_t length = strlen(skipped.message);
  if (status != HS_OK) {
    return hs_fail(error, status, "no backend that was chosen can run it:\n%.*s", (int)length - 1,
                   skipped.message);
  }
  if (!(prepared->skipped = malloc(length + 1))) return no_memory(error);
  memcpy(prepared->skipped, skipped.message, length + 1);
  warn_if_unnamed(model, prepared);
  return HS_OK;
}
