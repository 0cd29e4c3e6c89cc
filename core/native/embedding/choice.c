/* Chooses among a bundle's backends, by the rules of hotshoe/plugins/selection.py. */
#include <pthread.h>
#include <stdlib.h>

#include "model.h"

/* The ABI promises a backend one call of `get_option` at a time. */
static pthread_mutex_t defaults_mutex = PTHREAD_MUTEX_INITIALIZER;

static HsStatus check_unchanged(const HsStoredBackend *stored, const HsOptions *options,
                                HsError *error) {
  for (uint32_t i = 0; i < stored->option_count; i++) {
    const HsStoredOption *then = &stored->options[i];
    const HsOption *now = hs_options_find(options, then->key);
    bool is_text = now->type == HS_OPTION_STRING;
    if (is_text ? strcmp(now->text, then->text) == 0 : now->number == then->number) continue;
    return hs_fail(error, HS_INVALID_ARGUMENT,
                   "option '%s' of backend '%s' was fixed when the bundle was made; leave it out, "
                   "or make the bundle again with --option",
                   then->key, stored->name);
  }
  return HS_OK;
}

static HsStatus override(const HsBackend *backend, HsOptions *options, const HsOptions *given,
                         HsError *error) {
  if (given->struct_size != sizeof *given || given->count > HS_OPTIONS_CAPACITY ||
      given->item_stride != sizeof(HsOption)) {
    return hs_fail(error, HS_INVALID_ARGUMENT,
                   "the options for '%s' are not a set; start one with hs_options_init",
                   backend->name);
  }
  for (uint32_t i = 0; i < given->count; i++)
    HS_TRY(hs_override_option(backend, options, hs_options_at(given, i), error));
  return HS_OK;
}

static HsStatus settle_options(const HsStoredBackend *stored, const HsBackend *backend,
                               const HsLoadArgs *args, HsOptions *options, HsError *error) {
  HsError reason = {.struct_size = sizeof reason};
  pthread_mutex_lock(&defaults_mutex);
  HsStatus status = hs_get_defaults(backend, options, &reason);
  pthread_mutex_unlock(&defaults_mutex);
  if (status != HS_OK)
    return hs_fail(error, HS_UNAVAILABLE, "does not give its options: %.1900s", reason.message);
  for (uint32_t i = 0; i < stored->option_count; i++) {
    HsOption option;
    HS_TRY(hs_stored_option(&stored->options[i], &option, error));
    HS_TRY(hs_override_option(backend, options, &option, error));
  }
  for (uint32_t i = 0; i < args->option_count; i++) {
    if (strcmp(args->option_backends[i], stored->name) == 0)
      HS_TRY(override(backend, options, args->options[i], error));
  }
  return check_unchanged(stored, options, error);
}

/* HS_UNAVAILABLE, with a message that has no subject, for a backend that can be passed over. */
static HsStatus try_backend(HsModel *model, uint32_t index, const HsLoadArgs *args,
                            HsError *error) {
  const HsStoredBackend *stored = &model->bundle->backends[index];
  Candidate *candidate = &model->candidates[index];
  const HsBackend *backend = hs_find_backend(stored->name);
  if (!backend) {
    return hs_fail(error, HS_UNAVAILABLE,
                   "is not in this process; add it with hotshoe_open_plugin or "
                   "hotshoe_register_plugin");
  }
  HS_TRY(hs_check_stored(stored, backend, error));
  if (!candidate->options && !(candidate->options = malloc(sizeof *candidate->options)))
    return no_memory(error);
  HS_TRY(settle_options(stored, backend, args, candidate->options, error));

  HsDevice *device = &candidate->device;
  HsError reason = {.struct_size = sizeof reason};
  *device = (HsDevice){.struct_size = sizeof *device};
  if (backend->probe(backend->context, candidate->options, device, &reason) != HS_OK)
    return hs_fail(error, HS_UNAVAILABLE, "cannot run here: %.1900s", reason.message);
  device->description[sizeof device->description - 1] = '\0';
  if (model->choice == BY_RANK && (device->flags & HS_DEVICE_EMULATED)) {
    return hs_fail(error, HS_UNAVAILABLE, "is emulated here (%s); name it to use it",
                   device->description);
  }
  candidate->backend = backend;
  model->order[model->order_count++] = index;
  return HS_OK;
}

static HsStatus explain_absence(const HsBundle *bundle, HsError *error) {
  hs_fail(error, HS_UNAVAILABLE, "is not in the bundle, which has ");
  for (uint32_t i = 0; i < bundle->backend_count; i++)
    append(error, "%s%s", i ? ", " : "", bundle->backends[i].name);
  append(error, "; make the bundle again with --backend");
  return HS_UNAVAILABLE;
}

static HsStatus consider(HsModel *model, const char *name, size_t length, const HsLoadArgs *args,
                         HsError *error) {
  const HsBundle *bundle = model->bundle;
  uint32_t index = 0;
  while (index < bundle->backend_count && (strlen(bundle->backends[index].name) != length ||
                                           memcmp(bundle->backends[index].name, name, length) != 0))
    index++;
  bool is_stored = index < bundle->backend_count;
  if (is_stored && model->candidates[index].is_named) return HS_OK;
  if (is_stored) model->candidates[index].is_named = true;

  HsError reason = {.struct_size = sizeof reason};
  HsStatus status =
      is_stored ? try_backend(model, index, args, &reason) : explain_absence(bundle, &reason);
  if (status == HS_OK) return HS_OK;
  if (status != HS_UNAVAILABLE) return hs_fail(error, status, "%s", reason.message);
  if (model->choice == BY_NAME || index == PORTABLE)
    return hs_fail(error, status, "backend '%.*s' %.1900s", (int)length, name, reason.message);
  append(&model->skipped, "%.*s %s\n", (int)length, name, reason.message);
  return HS_OK;
}

static void sort_by_rank(HsModel *model) {
  uint32_t *order = model->order;
  for (uint32_t i = 1; i < model->order_count; i++) {
    uint32_t moved = order[i], place = i;
    int32_t rank = model->candidates[moved].device.rank;
    for (; place && model->candidates[order[place - 1]].device.rank < rank; place--)
      order[place] = order[place - 1];
    order[place] = moved;
  }
}

static HsStatus consider_names(HsModel *model, const HsLoadArgs *args, HsError *error) {
  static const char separators[] = ", ";
  const char *name = args->backend + strspn(args->backend, separators);
  if (!*name) {
    return hs_fail(error, HS_INVALID_ARGUMENT,
                   "the backend must be 'auto', a name or names with commas, not '%s'",
                   args->backend);
  }
  for (size_t length; (length = strcspn(name, separators)); name += strspn(name, separators)) {
    HS_TRY(consider(model, name, length, args, error));
    name += length;
  }
  if (model->candidates[PORTABLE].is_named) return HS_OK;
  HS_TRY(consider(model, "portable", strlen("portable"), args, error));
  model->candidates[PORTABLE].is_named = false;
  return HS_OK;
}

HsStatus hs_choose_backends(HsModel *model, const HsLoadArgs *args, HsError *error) {
  bool is_auto = !args->backend || strcmp(args->backend, "auto") == 0;
  model->choice = is_auto ? BY_RANK : strchr(args->backend, ',') ? BY_LIST : BY_NAME;
  model->is_strict = args->flags & HS_LOAD_STRICT;
  if (!is_auto) return consider_names(model, args, error);
  for (uint32_t i = 0; i < model->bundle->backend_count; i++) {
    const char *name = model->bundle->backends[i].name;
    HS_TRY(consider(model, name, strlen(name), args, error));
  }
  sort_by_rank(model);
  return HS_OK;
}
