/* The host's table, and the registration of backends. */
#include <stdatomic.h>
#include <stdlib.h>

#include "hotshoe/plugin.h"
#include "library.h"
#include "memory.h"
#include "pool.h"
#include "session.h"
#include "weights.h"

/* What ABI 1.0 requires of a backend's table. */
#define SMALLEST_BACKEND offsetof(HsBackend, find_extension)

static const char UPGRADE_THE_PLUGIN[] = "upgrade the plugin, or tell its author";

typedef struct Registered {
  const HsBackend *backend;
  struct Registered *next;
} Registered;

/* What the running entry function has offered. */
typedef struct Entering {
  const char *name;
  const HsBackend *backend;
  HsStatus refusal;
  HsError reason;
} Entering;

static const HsHost host;
static void (*logger)(int32_t, const char *, const char *);
static _Thread_local Entering *entering;
/* It only grows, and has no lock that a forked child could inherit. */
static _Atomic(Registered *) registry;

static const HsBackend *find_among(const Registered *first, const char *name) {
  while (first && strcmp(first->backend->name, name) != 0) first = first->next;
  return first ? first->backend : NULL;
}

const HsBackend *hs_find_backend(const char *name) { return find_among(registry, name); }

static HsStatus claim_name(const HsBackend *backend, HsError *error) {
  Registered *added = malloc(sizeof *added);
  if (!added) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  *added = (Registered){backend, registry};
  const HsBackend *owner;
  while (!(owner = find_among(added->next, backend->name))) {
    if (atomic_compare_exchange_weak(&registry, &added->next, added)) return HS_OK;
  }
  free(added);
  if (owner == backend) return HS_OK;
  hs_fail(error, HS_INVALID_ARGUMENT, "another backend in this process has the name '%s'",
          backend->name);
  return hs_hint(error, HS_INVALID_ARGUMENT, "use only one of the two");
}

static HsStatus check_table(const HsBackend *backend, HsError *error) {
  if (backend->struct_size < SMALLEST_BACKEND) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "its table has %u bytes, and needs at least %zu",
                   (unsigned)backend->struct_size, SMALLEST_BACKEND);
  }
  const struct {
    const char *name;
    bool filled;
  } slots[] = {
      {"name", backend->name != NULL && backend->name[0]},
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
      return hs_fail(error, HS_INVALID_ARGUMENT, "its table has no `%s`", slots[i].name);
    }
  }
  return hs_check_option_specs(backend, error);
}

static HsStatus consider(const HsBackend *backend, const char *name, HsError *error) {
  HS_TRY(hs_check_versions(host.abi, backend->abi, error));
  HsError fault;
  HsStatus status = check_table(backend, &fault);
  if (status == HS_OK && name && strcmp(backend->name, name) != 0) {
    status =
        hs_fail(&fault, HS_NOT_FOUND, "it registers the name '%s', not '%s'", backend->name, name);
  }
  if (status == HS_OK) return HS_OK;
  hs_fail(error, status, "%.1500s (the plugin has ABI %u.%u, and Hotshoe has ABI %u.%u)",
          fault.message, (unsigned)backend->abi.major, (unsigned)backend->abi.minor,
          (unsigned)host.abi.major, (unsigned)host.abi.minor);
  return hs_hint(error, status, UPGRADE_THE_PLUGIN);
}

/* A library may offer several tables, such as one for each major. The first that fits is taken. */
static HsStatus register_backend(const HsBackend *backend, HsError *error) {
  if (!entering || !backend) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "register a table, from the entry function");
  }
  HsError reason = {.struct_size = sizeof reason};
  HsStatus status = consider(backend, entering->name, &reason);
  if (status == HS_OK && !entering->backend) entering->backend = backend;
  /* Its other backends are no reason for the entry function to give up. */
  bool is_for_another_name = status == HS_NOT_FOUND;
  if (status != HS_OK && !(is_for_another_name && entering->refusal)) {
    entering->refusal = status;
    entering->reason = reason;
  }
  if (status == HS_OK || is_for_another_name) return HS_OK;
  return hs_fail(error, status, "%s", reason.message);
}

static HsStatus explain_failed_entry(HsStatus status, const HsError *told, HsError *error) {
  bool is_mismatch = status == HS_VERSION_MISMATCH;
  if (is_mismatch && told->message[0]) {
    *error = *told;
    return status;
  }
  hs_fail(error, status, "its entry function gave status %d to Hotshoe's ABI %u.%u%s%.1500s",
          (int)status, (unsigned)host.abi.major, (unsigned)host.abi.minor,
          told->message[0] ? ": " : "", told->message);
  return hs_hint(error, status,
                 is_mismatch ? "upgrade the older of the two"
                             : "see the plugin's manual, or tell its author");
}

HsStatus hs_enter_plugin(HsPluginEntry entry, const char *name, const HsBackend **backend,
                         HsError *error) {
  Entering offer = {.name = name}, *outer = entering;
  HsError told = {.struct_size = sizeof told};
  entering = &offer;
  HsStatus status = entry(&host, &told);
  entering = outer;
  told.message[sizeof told.message - 1] = '\0';
  if (!offer.backend && offer.refusal) {
    *error = offer.reason;
    return offer.refusal;
  }
  if (status != HS_OK) return explain_failed_entry(status, &told, error);
  if (!offer.backend) {
    hs_fail(error, HS_NOT_FOUND, "its entry function registers no backend");
    return hs_hint(error, HS_NOT_FOUND, UPGRADE_THE_PLUGIN);
  }
  HS_TRY(claim_name(offer.backend, error));
  *backend = offer.backend;
  return HS_OK;
}

HsStatus hs_open_plugin(const char *path, const char *name, const HsBackend **backend,
                        HsError *error) {
  HsPluginEntry entry;
  HS_TRY(hs_find_entry(path, &entry, error));
  return hs_enter_plugin(entry, name, backend, error);
}

const void *hs_backend_extension(const HsBackend *backend, const char *name, uint32_t version) {
  if (!HS_HAS_FIELD(backend, HsBackend, find_extension) || !backend->find_extension) return NULL;
  return backend->find_extension(backend->context, name, version);
}

void hs_set_logger(void (*log)(int32_t, const char *, const char *)) { logger = log; }

void hs_log(int32_t level, const char *backend, const char *message) {
  if (logger && backend && message) logger(level, backend, message);
}

static int32_t thread_budget(const HsSession *session) { return session->args.threads; }

static void parallel_for(HsSession *session, int64_t count, HsTask task, void *argument) {
  hs_pool_parallel_for(session->args.threads, count, task, argument);
}

static HsStatus lend_thread(HsSession *session, void (*work)(void *), void *argument) {
  return session->args.threads > 1 ? hs_pool_lend(work, argument) : HS_UNAVAILABLE;
}

static const void *find_extension(const char *name, uint32_t version) {
  (void)name, (void)version;
  return NULL; /* The ABI defines none for the host. */
}

static const HsHost host = {
    .struct_size = sizeof(HsHost),
    .abi = HS_ABI(0),
    .register_backend = register_backend,
    .log = hs_log,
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
