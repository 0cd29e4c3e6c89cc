/* Checks options against what a backend declares. The caller makes one call at a time. */
#include "hotshoe/options.h"

#include <inttypes.h>
#include <stddef.h>

#include "api.h"
#include "text.h"

/* What ABI 1.0 requires of a declaration. */
#define SMALLEST_SPEC (offsetof(HsOptionSpec, choices) + sizeof(void *))

const HsOptionSpec *hs_option_spec(const HsBackend *backend, uint32_t index) {
  return (const HsOptionSpec *)((const char *)backend->options + index * backend->option_stride);
}

/* NULL, with the error written, if the backend declares no such key. */
static const HsOptionSpec *find_spec(const HsBackend *backend, const char *key, HsError *error) {
  for (uint32_t i = 0; i < backend->option_count; i++) {
    if (strcmp(hs_option_spec(backend, i)->key, key) == 0) return hs_option_spec(backend, i);
  }
  hs_fail(error, HS_NOT_FOUND, "backend '%s' has no option '%s'; %s", backend->name, key,
          backend->option_count ? "its options are " : "it takes none");
  for (uint32_t i = 0; i < backend->option_count; i++) {
    append(error, "%s'%s'", i ? ", " : "", hs_option_spec(backend, i)->key);
  }
  return NULL;
}

static bool has_range(const HsOptionSpec *spec) {
  return spec->type == HS_OPTION_INT && (spec->minimum || spec->maximum);
}

static bool is_allowed(const HsOptionSpec *spec, const HsOption *option) {
  if (has_range(spec)) return option->number >= spec->minimum && option->number <= spec->maximum;
  if (spec->type != HS_OPTION_STRING || !spec->choices) return true;
  for (const char *const *choice = spec->choices; *choice; choice++) {
    if (strcmp(*choice, option->text) == 0) return true;
  }
  return false;
}

static void append_value(HsError *error, const HsOption *option) {
  switch (option->type) {
  case HS_OPTION_BOOL: append(error, "%s", option->number ? "true" : "false"); break;
  case HS_OPTION_INT: append(error, "%" PRId64, option->number); break;
  case HS_OPTION_STRING: append(error, "'%.200s'", option->text); break;
  default: append(error, "%.200s", option->text); /* The caller's words for what it was given. */
  }
}

HsStatus hs_check_option(const HsBackend *backend, const HsOption *option, HsError *error) {
  const HsOptionSpec *spec = find_spec(backend, option->key, error);
  if (!spec) return HS_NOT_FOUND;
  bool same_type = option->type == spec->type;
  if (same_type && is_allowed(spec, option)) return HS_OK;
  hs_fail(error, HS_OK, "option '%s' of backend '%s' cannot be ", option->key, backend->name);
  append_value(error, option);
  append(error, "; it takes %s", hs_option_type_name(spec->type));
  if (has_range(spec)) append(error, " from %" PRId64 " to %" PRId64, spec->minimum, spec->maximum);
  for (size_t i = 0; spec->choices && spec->choices[i]; i++) {
    append(error, "%s'%s'", i ? ", " : ", one of ", spec->choices[i]);
  }
  return same_type ? HS_INVALID_ARGUMENT : HS_WRONG_TYPE;
}

static HsStatus check_spec(const HsBackend *backend, uint32_t index, HsError *error) {
  const HsOptionSpec *spec = hs_option_spec(backend, index);
  if (!spec->key || !spec->help || spec->type < HS_OPTION_BOOL || spec->type > HS_OPTION_STRING) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "its option %u lacks a key, type or help",
                   (unsigned)index);
  }
  if (find_spec(backend, spec->key, error) != spec) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "it declares option '%s' twice", spec->key);
  }
  HsOption option;
  HS_TRY(hs_option_make(&option, spec->key, spec->type, spec->default_number, spec->default_text,
                        error));
  if (is_allowed(spec, &option)) return HS_OK;
  return hs_fail(error, HS_INVALID_ARGUMENT, "its option '%s' does not allow its own default",
                 spec->key);
}

HsStatus hs_check_option_specs(const HsBackend *backend, HsError *error) {
  if (backend->option_count > HS_OPTIONS_CAPACITY) {
    return hs_fail(error, HS_OVER_LIMIT, "it declares %u options, and the limit is %d",
                   (unsigned)backend->option_count, HS_OPTIONS_CAPACITY);
  }
  if (backend->option_count &&
      (backend->option_stride < SMALLEST_SPEC || backend->option_stride % _Alignof(HsOptionSpec))) {
    return hs_fail(error, HS_INVALID_ARGUMENT,
                   "its `option_stride` is %u, not that of HsOptionSpec",
                   (unsigned)backend->option_stride);
  }
  for (uint32_t i = 0; i < backend->option_count; i++) HS_TRY(check_spec(backend, i, error));
  return HS_OK;
}

HsStatus hs_set_default(const HsBackend *backend, const HsOption *option, HsError *error) {
  HS_TRY(hs_check_option(backend, option, error));
  return backend->set_option(backend->context, option, error);
}

HsStatus hs_get_default(const HsBackend *backend, const char *key, HsOption *option,
                        HsError *error) {
  const HsOptionSpec *spec = find_spec(backend, key, error);
  if (!spec) return HS_NOT_FOUND;
  *option = (HsOption){.struct_size = sizeof *option};
  error->message[0] = '\0';
  HsStatus status = backend->get_option(backend->context, key, option, error);
  if (status == HS_NOT_FOUND) {
    return hs_option_make(option, key, spec->type, spec->default_number, spec->default_text, error);
  }
  HS_TRY(status);
  option->text[sizeof option->text - 1] = '\0';
  bool is_same = strncmp(option->key, key, sizeof option->key) == 0 && option->type == spec->type;
  if (is_same && is_allowed(spec, option)) return HS_OK;
  return hs_fail(error, HS_INTERNAL, "`get_option` gave what option '%s' cannot be", key);
}

HsStatus hs_get_defaults(const HsBackend *backend, HsOptions *options, HsError *error) {
  hs_options_init(options);
  for (uint32_t i = 0; i < backend->option_count; i++) {
    HsOption option;
    HS_TRY(hs_get_default(backend, hs_option_spec(backend, i)->key, &option, error));
    HS_TRY(hs_options_put(options, &option, error));
  }
  return HS_OK;
}

HsStatus hs_override_option(const HsBackend *backend, HsOptions *options, const HsOption *option,
                            HsError *error) {
  HS_TRY(hs_check_option(backend, option, error));
  return hs_options_put(options, option, error);
}
