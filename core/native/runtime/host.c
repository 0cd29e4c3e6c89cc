/* The host's table, and the loading and registration of backends. */
#include <dlfcn.h>
#include <stddef.h>

#include "hotshoe/plugin.h"
#include "memory.h"
#include "pool.h"
#include "session.h"
#include "weights.h"

/* What ABI 1.0 requires of a backend's table and of an option's declaration. */
#define SMALLEST_BACKEND offsetof(HsBackend, find_extension)
#define SMALLEST_OPTION_SPEC (offsetof(HsOptionSpec, choices) + sizeof(void *))

static const HsHost host;
static void (*logger)(int32_t, const char *, const char *);

/* The backend that the running entry function is expected to register. */
static _Thread_local struct {
  const char *name;
  const HsBackend *backend;
} expected;

static HsStatus check_slots(const HsBackend *backend, HsError *error) {
  const struct {
    const char *name;
    bool filled;
  } slots[] = {
      {"name", backend->name != NULL},
      {"probe", backend->probe != NULL},
      {"set_option", backend->set_option != NULL},
      {"get_option", backend->get_option != NULL},
      {"init", backend->init != NULL},
      {"execute", backend->execute != NULL},
      {"destroy", backend->destroy != NULL},
      {"options", backend->options != NULL || backend->option_count == 0},
  };
  for (size_t i = 0; i < HS_COUNT(slots); i++) {
    if (!slots[i].filled) {
      return hs_fail(error, HS_INVALID_ARGUMENT, "the plugin's table has no `%s`", slots[i].name);
    }
  }
  return HS_OK;
}

static HsStatus check_option_specs(const HsBackend *backend, HsError *error) {
  if (backend->option_count > HS_OPTIONS_CAPACITY) {
    return hs_fail(error, HS_OVER_LIMIT, "the plugin declares %u options; the limit is %d",
                   (unsigned)backend->option_count, HS_OPTIONS_CAPACITY);
  }
  if (backend->option_count && backend->option_stride < SMALLEST_OPTION_SPEC) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "the plugin's `option_stride` is too small");
  }
  for (uint32_t i = 0; i < backend->option_count; i++) {
    const HsOptionSpec *spec = hs_option_spec(backend, i);
    if (!spec->key || !spec->help || spec->type < HS_OPTION_BOOL || spec->type > HS_OPTION_STRING) {
      return hs_fail(error, HS_INVALID_ARGUMENT, "the plugin's option %u lacks a key, type or help",
                     (unsigned)i);
    }
  }
  return HS_OK;
}

static HsStatus register_backend(const HsBackend *backend, HsError *error) {
  if (!expected.name || !backend) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "register a backend from the entry function");
  }
  HS_TRY(hs_check_versions(host.abi, backend->abi, error));
  if (backend->struct_size < SMALLEST_BACKEND) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "the plugin's table has %u bytes; ABI 1.0 needs %zu",
                   (unsigned)backend->struct_size, SMALLEST_BACKEND);
  }
  HS_TRY(check_slots(backend, error));
  HS_TRY(check_option_specs(backend, error));
  if (strcmp(backend->name, expected.name) == 0) expected.backend = backend;
  return HS_OK;
}

HsStatus hs_enter_plugin(HsPluginEntry entry, const char *name, const HsBackend **backend,
                         HsError *error) {
  expected.name = name;
  expected.backend = NULL;
  HsStatus status = entry(&host, error);
  expected.name = NULL;
  HS_TRY(status);
  *backend = expected.backend;
  if (*backend) return HS_OK;
  return hs_fail(error, HS_NOT_FOUND, "the plugin's library registered no backend named '%s'",
                 name);
}

HsStatus hs_open_plugin(const char *path, const char *name, const HsBackend **backend,
                        HsError *error) {
  if (path[0] != '/') {
    return hs_fail(error, HS_INVALID_ARGUMENT, "the library path '%s' is not absolute", path);
  }
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return hs_fail(error, HS_UNAVAILABLE, "its library does not load: %s", dlerror());
  HsPluginEntry entry;
  *(void **)&entry = dlsym(library, "hotshoe_plugin_entry");
  if (!entry) return hs_fail(error, HS_NOT_FOUND, "%s does not export hotshoe_plugin_entry", path);
  return hs_enter_plugin(entry, name, backend, error);
}

void hs_set_logger(void (*log)(int32_t, const char *, const char *)) { logger = log; }

static void log_message(int32_t level, const char *backend, const char *message) {
  if (logger && backend && message) logger(level, backend, message);
}

static int32_t thread_budget(const HsSession *session) { return session->threads; }

static void parallel_for(HsSession *session, int64_t count, HsTask task, void *argument) {
  hs_pool_parallel_for(session->threads, count, task, argument);
}

static HsStatus lend_thread(HsSession *session, void (*work)(void *), void *argument) {
  return session->threads > 1 ? hs_pool_lend(work, argument) : HS_UNAVAILABLE;
}

static const void *find_extension(const char *name, uint32_t version) {
  (void)name, (void)version;
  return NULL; /* ABI 1.0 defines none. */
}

static const HsHost host = {
    .struct_size = sizeof(HsHost),
    .abi = HS_ABI(0),
    .register_backend = register_backend,
    .log = log_message,
    .allocate = hs_allocate,
    .deallocate = hs_deallocate,
    .thread_budget = thread_budget,
    .parallel_for = parallel_for,
    .lend_thread = lend_thread,
    .session_state = hs_session_state,
    .set_session_state = hs_session_set_state,
    .map_weight = hs_map_weight,
    .read_weight = hs_read_weight,
    .find_packed = hs_find_packed,
    .store_packed = hs_store_packed,
    .find_extension = find_extension,
};
