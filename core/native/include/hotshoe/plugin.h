/* Inline helpers for a backend, which are no part of the ABI. An entry function is usually:
 *
 *   HS_EXPORT HsStatus hotshoe_plugin_entry(const HsHost *given, HsError *error) {
 *     HS_TRY(hs_register(given, &backend, error));
 *     host = given;
 *     return HS_OK;
 *   }
 */
#ifndef HOTSHOE_PLUGIN_H
#define HOTSHOE_PLUGIN_H

#include <stddef.h>

#include "options.h"

#if defined(_WIN32)
#define HS_EXPORT __declspec(dllexport)
#else
#define HS_EXPORT __attribute__((visibility("default")))
#endif

/* For HsBackend.abi: built against this header, and content with a host of `oldest_minor`. */
#define HS_ABI(oldest_minor) {HS_ABI_MAJOR, HS_ABI_MINOR, (oldest_minor)}

/* Whether the other side's struct, which may be of an earlier minor, reaches to this field. */
#define HS_HAS_FIELD(pointer, Type, field)                                                         \
  ((pointer)->struct_size >= offsetof(Type, field) + sizeof((pointer)->field))

#define HS_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* One item of a blob written by hotshoe.plugins.pack_words. */
typedef union HsWord {
  int64_t integer;
  double real;
} HsWord;

static inline HsStatus hs_check_versions(HsVersion host, HsVersion plugin, HsError *error) {
  bool same_major = host.major == plugin.major;
  bool host_too_old =
      same_major ? host.minor < plugin.oldest_peer_minor : host.major < plugin.major;
  if (same_major && !host_too_old && plugin.minor >= host.oldest_peer_minor) return HS_OK;
  hs_fail(error, HS_VERSION_MISMATCH,
          "the plugin has ABI %u.%u and needs %u.%u, and Hotshoe has ABI %u.%u and needs "
          "%u.%u",
          (unsigned)plugin.major, (unsigned)plugin.minor, (unsigned)plugin.major,
          (unsigned)plugin.oldest_peer_minor, (unsigned)host.major, (unsigned)host.minor,
          (unsigned)host.major, (unsigned)host.oldest_peer_minor);
  return hs_hint(error, HS_VERSION_MISMATCH,
                 host_too_old ? "upgrade Hotshoe" : "upgrade the plugin");
}

/* The whole of a usual entry function. */
static inline HsStatus hs_register(const HsHost *host, const HsBackend *backend, HsError *error) {
  HS_TRY(hs_check_versions(host->abi, backend->abi, error));
  return host->register_backend(backend, error);
}

/* `set_option` and `get_option` for a backend whose `context` points to a static HsOptions. */
static inline HsStatus hs_keep_option(void *context, const HsOption *option, HsError *error) {
  HsOptions *kept = (HsOptions *)context;
  if (kept->struct_size == 0) hs_options_init(kept);
  return hs_options_put(kept, option, error);
}

static inline HsStatus hs_kept_option(void *context, const char *key, HsOption *option,
                                      HsError *error) {
  const HsOption *kept = hs_options_find((const HsOptions *)context, key);
  if (!kept) return hs_fail(error, HS_NOT_FOUND, "option '%s' is not set", key);
  *option = *kept;
  return HS_OK;
}

static inline int64_t hs_element_count(const HsTensor *tensor) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
  return count;
}

static inline int64_t hs_byte_count(const HsTensor *tensor) {
  return (hs_element_count(tensor) * tensor->type_bits + 7) / 8;
}

#endif
