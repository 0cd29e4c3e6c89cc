/* The functions of hotshoe/runtime.h that add backends, and that load and describe a model. */
#include <stdlib.h>

#include "../runtime/system.h"
#include "model.h"

enum { MOST_THREADS = 1024 };

/* What the first release's HsLoadArgs has. */
#define SMALLEST_ARGS (offsetof(HsLoadArgs, options) + sizeof(void *))

/* An application's HsError may be of ABI 1.0, or NULL, so only the message is copied to it. */
static HsStatus add_plugin(const char *path, HsPluginEntry entry, HsError *error) {
  if (!hs_portable()) return no_memory(error);
  const HsBackend *backend;
  HsError reason = {.struct_size = sizeof reason};
  HsStatus status = path ? hs_open_plugin(path, NULL, &backend, &reason)
                         : hs_enter_plugin(entry, NULL, &backend, &reason);
  return status == HS_OK ? HS_OK : hs_fail(error, status, "%s", reason.message);
}

HS_EXPORT HsStatus hotshoe_open_plugin(const char *path, HsError *error) {
  if (!path) return hs_fail(error, HS_INVALID_ARGUMENT, "the plugin's path is NULL");
  return add_plugin(path, NULL, error);
}

HS_EXPORT HsStatus hotshoe_register_plugin(HsPluginEntry entry, HsError *error) {
  if (!entry) return hs_fail(error, HS_INVALID_ARGUMENT, "the plugin's entry function is NULL");
  return add_plugin(NULL, entry, error);
}

HS_EXPORT void hotshoe_set_logger(void (*log)(int32_t, const char *, const char *)) {
  hs_set_logger(log);
}

static HsStatus check_args(const HsLoadArgs *args, HsError *error) {
  if (args->struct_size < SMALLEST_ARGS)
    return hs_fail(error, HS_INVALID_ARGUMENT, "set `struct_size` to sizeof(HsLoadArgs)");
  if (args->threads < 0 || args->threads > MOST_THREADS) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "`threads` must be from 0 to %d, not %d",
                   MOST_THREADS, (int)args->threads);
  }
  for (uint32_t i = 0; i < args->option_count; i++) {
    if (!args->option_backends || !args->options || !args->option_backends[i] || !args->options[i])
      return hs_fail(error, HS_INVALID_ARGUMENT, "set %u of the options is NULL", (unsigned)i);
  }
  return HS_OK;
}

#define ALLOCATE(array, count) ((array) = hs_bundle_allocate(bundle, (count), sizeof *(array)))

static bool allocate_tables(HsModel *model) {
  HsBundle *bundle = model->bundle;
  if (!ALLOCATE(model->cases, bundle->method_count) ||
      !ALLOCATE(model->signatures, bundle->method_count) ||
      !ALLOCATE(model->states, bundle->state_count))
    return false;
  uint64_t most_buffers = 0;
  for (uint32_t i = 0; i < bundle->method_count; i++) {
    const HsStoredMethod *method = &bundle->methods[i];
    const HsMethod *shown = &method->shown;
    model->signatures[i] = (HsSignature){i,
                                         shown->input_count,
                                         shown->output_count,
                                         method->state_count,
                                         method->states,
                                         model->states,
                                         bundle->states};
    if (most_buffers < shown->input_count + shown->output_count)
      most_buffers = shown->input_count + shown->output_count;
    if (!ALLOCATE(model->cases[i], shown->case_count)) return false;
  }
  return ALLOCATE(model->candidates, bundle->backend_count) &&
         ALLOCATE(model->order, bundle->backend_count) && ALLOCATE(model->buffers, most_buffers);
}

/* Either `path` or `bytes` is given. */
static HsStatus read_bundle(HsModel *model, const char *path, const void *bytes, HsError *error) {
  if (path) {
    HS_TRY(hs_map_path(path, &model->mapping, &model->size, error));
    bytes = model->mapping;
  } else if ((uintptr_t)bytes % HS_ALIGNMENT) {
    if (!(model->copy = hs_allocate(model->size))) return no_memory(error);
    bytes = memcpy(model->copy, bytes, (size_t)model->size);
  }
  HS_TRY(hs_bundle_read(bytes, model->size, &model->bundle, error));
  if (model->mapping) hs_drop_pages(model->mapping, model->size);
  return HS_OK;
}

static HsStatus open_model(HsModel *model, const char *path, const void *bytes,
                           const HsLoadArgs *args, HsError *error) {
  HS_TRY(check_args(args, error));
  HsError reason;
  HsStatus status = read_bundle(model, path, bytes, &reason);
  if (status != HS_OK) {
    return hs_fail(error, status, "cannot read %.500s: %.1500s", path ? path : "the bundle",
                   reason.message);
  }
  int32_t cpus = hs_usable_cpus();
  model->threads = args->threads ? args->threads : cpus < MOST_THREADS ? cpus : MOST_THREADS;
  HsSessionArgs session = {.threads = model->threads, .cpus = cpus, .store = &model->weights};
  if (!allocate_tables(model) || !(model->session = hs_session_create(&session)))
    return no_memory(error);
  return hs_choose_backends(model, args, error);
}

static HsStatus load(const char *path, const void *bytes, uint64_t size, const HsLoadArgs *args,
                     HsModel **result, HsError *error) {
  static const HsLoadArgs defaults = {.struct_size = sizeof defaults};
  if (!result) return hs_fail(error, HS_INVALID_ARGUMENT, "the place for the model is NULL");
  *result = NULL;
  if (!path && !bytes) return hs_fail(error, HS_INVALID_ARGUMENT, "the bundle is NULL");
  HsModel *model = calloc(1, sizeof *model);
  if (!model) return no_memory(error);
  model->size = size;
  HsStatus status = open_model(model, path, bytes, args ? args : &defaults, error);
  if (status == HS_OK) {
    *result = model;
  } else {
    hotshoe_close(model);
  }
  return status;
}

HS_EXPORT HsStatus hotshoe_load(const char *path, const HsLoadArgs *args, HsModel **model,
                                HsError *error) {
  return load(path, NULL, 0, args, model, error);
}

HS_EXPORT HsStatus hotshoe_load_bytes(const void *bytes, uint64_t size, const HsLoadArgs *args,
                                      HsModel **model, HsError *error) {
  return load(NULL, bytes, size, args, model, error);
}

/* For a model that has got as far as its session, and so has all its tables. */
static void release_tables(HsModel *model) {
  const HsBundle *bundle = model->bundle;
  hs_session_destroy(model->session);
  for (uint32_t i = 0; i < bundle->method_count; i++) {
    for (uint32_t j = 0; j < bundle->methods[i].shown.case_count; j++)
      free(model->cases[i][j].skipped);
  }
  for (uint32_t i = 0; i < bundle->backend_count; i++) free(model->candidates[i].options);
  for (uint32_t i = 0; i < bundle->state_count; i++) hs_reset_state(&model->states[i]);
}

HS_EXPORT void hotshoe_close(HsModel *model) {
  if (!model) return;
  if (model->session) release_tables(model);
  if (model->bundle) hs_bundle_free(model->bundle);
  if (model->mapping) hs_unmap_file(model->mapping, model->size);
  hs_deallocate(model->copy);
  free(model);
}

HS_EXPORT const HsMethod *hotshoe_method(const HsModel *model, uint32_t index) {
  return model && index < model->bundle->method_count ? &model->bundle->methods[index].shown : NULL;
}

HS_EXPORT const HsMethod *hotshoe_find_method(const HsModel *model, const char *name) {
  const HsMethod *method = NULL;
  for (uint32_t i = 0; name && (method = hotshoe_method(model, i)); i++) {
    if (strcmp(method->name, name) == 0) break;
  }
  return method;
}
