/* What libhotshoe exports to the Python package. It is private, and changes with the package.
 * cffi reads this file too: keep to declarations. */
#ifndef HOTSHOE_RUNTIME_API_H
#define HOTSHOE_RUNTIME_API_H

#include "hotshoe/backend.h"

#pragma GCC visibility push(default)

/* ---- Backends ---- */

/* The core's own backend is linked in, and registers as any plugin does. */
HsStatus hs_portable_entry(const HsHost *host, HsError *error);
/* Calls an entry function, which must register a backend called `name`, or any if that is NULL.
 * The name is then taken for the life of the process. `error` is a whole one of this version. */
HsStatus hs_enter_plugin(HsPluginEntry entry, const char *name, const HsBackend **backend,
                         HsError *error);
/* The same for the entry function of the library at an absolute path. */
HsStatus hs_open_plugin(const char *path, const char *name, const HsBackend **backend,
                        HsError *error);
/* NULL if no backend has registered under the name. */
const HsBackend *hs_find_backend(const char *name);
/* NULL if the backend lacks the extension, or its table ends before `find_extension`. */
const void *hs_backend_extension(const HsBackend *backend, const char *name, uint32_t version);
void hs_set_logger(void (*log)(int32_t level, const char *backend, const char *message));

/* ---- Options, checked against a backend's declarations ---- */

const HsOptionSpec *hs_option_spec(const HsBackend *backend, uint32_t index);
/* Whether the declarations themselves are sound. */
HsStatus hs_check_option_specs(const HsBackend *backend, HsError *error);
HsStatus hs_check_option(const HsBackend *backend, const HsOption *option, HsError *error);
HsStatus hs_set_default(const HsBackend *backend, const HsOption *option, HsError *error);
HsStatus hs_get_default(const HsBackend *backend, const char *key, HsOption *option,
                        HsError *error);
/* Fills `options` with the default in force for every declared option. */
HsStatus hs_get_defaults(const HsBackend *backend, HsOptions *options, HsError *error);
HsStatus hs_override_option(const HsBackend *backend, HsOptions *options, const HsOption *option,
                            HsError *error);

/* ---- Sessions and plans ---- */

/* `cpus` bounds the threads that all sessions keep busy together. NULL if memory ran out. */
HsSession *hs_session_create(int32_t threads, int32_t cpus);
/* After its plans. */
void hs_session_destroy(HsSession *session);

/* Where a plan's weights come from. Indices count through the whole plan. */
typedef struct HsWeightSource {
  void *context;
  HsStatus (*map)(void *context, uint32_t index, const void **data);
  HsStatus (*read)(void *context, uint32_t index, void *destination);
  HsStatus (*find)(void *context, uint32_t backend, const HsPackKey *key, const void **data,
                   uint64_t *size);
  HsStatus (*store)(void *context, uint32_t backend, const HsPackKey *key, const void *data,
                    uint64_t size, const void **stored);
} HsWeightSource;

typedef struct HsPlanSource {
  const void *bytes; /* As hotshoe/planning/encoding.py writes them. They outlive the plan. */
  uint64_t size;
  uint32_t backend_count;
  const HsBackend *const *backends;
  const HsOptions *const *options;
  HsWeightSource weights;
} HsPlanSource;

typedef struct HsFailure {
  int32_t step; /* -1 if no step is to blame. */
  HsError error;
} HsFailure;

typedef struct HsPlan HsPlan;

HsStatus hs_plan_create(HsSession *session, const HsPlanSource *source, HsPlan **plan,
                        HsFailure *failure);
/* `buffers` holds the inputs, then the outputs: dense, with no demands on alignment or padding. */
HsStatus hs_plan_run(HsPlan *plan, void *const *buffers, HsFailure *failure);
/* The same, and it notes the nanosecond at which each step starts, and at which the last ends. */
HsStatus hs_plan_run_timed(HsPlan *plan, void *const *buffers, int64_t *times, HsFailure *failure);
uint64_t hs_plan_retained_size(const HsPlan *plan);
void hs_plan_destroy(HsPlan *plan);

/* ---- The machine ---- */

/* The CPU's make and features, for cache keys. */
void hs_cpu_signature(char *text, uint32_t size);
enum { HS_ISA_AVX2 = 1, HS_ISA_AVX512 = 2, HS_ISA_NEON = 4 };
/* The instruction sets that the CPU has and whose registers the OS saves, as a sum of those. */
uint32_t hs_cpu_isas(void);
/* Maps a file for reading without keeping its descriptor. NULL on failure. */
void *hs_map_file(int32_t descriptor, uint64_t size, int32_t populate);
/* Takes a file's pages out of this process's memory. They come back when read. */
void hs_drop_pages(void *data, uint64_t size);
void hs_unmap_file(void *data, uint64_t size);
/* From now on SIGINT still reaches its handler, but ends the process a second later. */
void hs_hasten_interrupt(void);

#pragma GCC visibility pop

#endif
