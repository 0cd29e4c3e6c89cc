/* Reads and writes an HsOptions. The functions are inline, and use no heap:
 *
 *   HsOptions options;
 *   hs_options_init(&options);
 *   HS_TRY(hs_options_set_string(&options, "device", "Mali", error));
 */
#ifndef HOTSHOE_OPTIONS_H
#define HOTSHOE_OPTIONS_H

#include <stdbool.h>
#include <string.h>

#include "error.h"

static inline void hs_options_init(HsOptions *options) {
  options->struct_size = sizeof *options;
  options->count = 0;
  options->capacity = HS_OPTIONS_CAPACITY;
  options->item_stride = sizeof(HsOption);
}

static inline const char *hs_option_type_name(int32_t type) {
  static const char *const names[] = {"of no option type", "a bool", "an int", "a string"};
  return names[type >= HS_OPTION_BOOL && type <= HS_OPTION_STRING ? type : 0];
}

static inline const HsOption *hs_options_at(const HsOptions *options, uint32_t index) {
  return (const HsOption *)((const char *)options->items + (size_t)index * options->item_stride);
}

/* NULL if the key is absent. */
static inline const HsOption *hs_options_find(const HsOptions *options, const char *key) {
  for (uint32_t i = 0; i < options->count; i++) {
    if (strcmp(hs_options_at(options, i)->key, key) == 0) return hs_options_at(options, i);
  }
  return NULL;
}

/* Fills one option with copies of the strings. `text` may be NULL. */
static inline HsStatus hs_option_make(HsOption *option, const char *key, int32_t type,
                                      int64_t number, const char *text, HsError *error) {
  if (!key || !key[0]) return hs_fail(error, HS_INVALID_ARGUMENT, "an option's key is empty");
  size_t key_size = strlen(key), text_size = text ? strlen(text) : 0;
  if (key_size >= HS_OPTION_KEY_SIZE) {
    return hs_fail(error, HS_OVER_LIMIT, "option key '%.100s' has %zu bytes; the limit is %d", key,
                   key_size, HS_OPTION_KEY_SIZE - 1);
  }
  if (text_size >= HS_OPTION_TEXT_SIZE) {
    return hs_fail(error, HS_OVER_LIMIT, "the value of option '%s' has %zu bytes; the limit is %d",
                   key, text_size, HS_OPTION_TEXT_SIZE - 1);
  }
  memset(option, 0, sizeof *option);
  option->struct_size = sizeof *option;
  option->type = type;
  option->number = number;
  memcpy(option->key, key, key_size);
  if (text) memcpy(option->text, text, text_size);
  return HS_OK;
}

/* Adds the option, or replaces the one with its key. A failure leaves the set as it was. */
static inline HsStatus hs_options_put(HsOptions *options, const HsOption *option, HsError *error) {
  const HsOption *slot = hs_options_find(options, option->key);
  if (!slot && options->count >= options->capacity) {
    return hs_fail(error, HS_OVER_LIMIT, "no room for option '%s': a set holds %u options",
                   option->key, (unsigned)options->capacity);
  }
  *(HsOption *)(slot ? slot : hs_options_at(options, options->count++)) = *option;
  return HS_OK;
}

static inline HsStatus hs_options_set(HsOptions *options, const char *key, int32_t type,
                                      int64_t number, const char *text, HsError *error) {
  HsOption option;
  HS_TRY(hs_option_make(&option, key, type, number, text, error));
  return hs_options_put(options, &option, error);
}

static inline HsStatus hs_options_set_bool(HsOptions *options, const char *key, bool value,
                                           HsError *error) {
  return hs_options_set(options, key, HS_OPTION_BOOL, value, NULL, error);
}

static inline HsStatus hs_options_set_int(HsOptions *options, const char *key, int64_t value,
                                          HsError *error) {
  return hs_options_set(options, key, HS_OPTION_INT, value, NULL, error);
}

static inline HsStatus hs_options_set_string(HsOptions *options, const char *key, const char *value,
                                             HsError *error) {
  if (!value) return hs_fail(error, HS_INVALID_ARGUMENT, "an option's string is NULL");
  return hs_options_set(options, key, HS_OPTION_STRING, 0, value, error);
}

/* HS_NOT_FOUND if the key is absent, HS_WRONG_TYPE if it holds another type. */
static inline HsStatus hs_options_get(const HsOptions *options, const char *key, int32_t type,
                                      const HsOption **option, HsError *error) {
  *option = hs_options_find(options, key);
  if (!*option) {
    hs_fail(error, HS_NOT_FOUND, "option '%s' is not set", key);
    return HS_NOT_FOUND;
  }
  if ((*option)->type == type) return HS_OK;
  return hs_fail(error, HS_WRONG_TYPE, "option '%s' is %s, not %s", key,
                 hs_option_type_name((*option)->type), hs_option_type_name(type));
}

static inline HsStatus hs_options_get_bool(const HsOptions *options, const char *key, bool *value,
                                           HsError *error) {
  const HsOption *option;
  HS_TRY(hs_options_get(options, key, HS_OPTION_BOOL, &option, error));
  *value = option->number != 0;
  return HS_OK;
}

static inline HsStatus hs_options_get_int(const HsOptions *options, const char *key, int64_t *value,
                                          HsError *error) {
  const HsOption *option;
  HS_TRY(hs_options_get(options, key, HS_OPTION_INT, &option, error));
  *value = option->number;
  return HS_OK;
}

/* The string belongs to the set, and lasts until its key is set again. */
static inline HsStatus hs_options_get_string(const HsOptions *options, const char *key,
                                             const char **value, HsError *error) {
  const HsOption *option;
  HS_TRY(hs_options_get(options, key, HS_OPTION_STRING, &option, error));
  *value = option->text;
  return HS_OK;
}

#endif
