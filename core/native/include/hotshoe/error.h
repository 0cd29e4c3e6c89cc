/* Reports failures, for hosts and backends alike:
 *
 *   HS_TRY(host->map_weight(args->weight_store, 0, &data, error));
 *   if (rank > 4) return hs_fail(error, HS_UNSUPPORTED, "the rank %d is over 4", rank);
 */
#ifndef HOTSHOE_ERROR_H
#define HOTSHOE_ERROR_H

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "backend.h"

/* Returns from the calling function if `call` fails. */
#define HS_TRY(call)                                                                               \
  do {                                                                                             \
    HsStatus hs_try_status = (call);                                                               \
    if (hs_try_status != HS_OK) return hs_try_status;                                              \
  } while (0)

/* Writes the message, unless `error` is NULL, and returns `status`. */
#if defined(__MINGW_PRINTF_FORMAT)
__attribute__((format(__MINGW_PRINTF_FORMAT, 3, 4)))
#elif defined(__GNUC__)
__attribute__((format(printf, 3, 4)))
#endif
static inline HsStatus hs_fail(HsError *error, HsStatus status, const char *format, ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
  }
  return status;
}

/* Adds what the user can do to the message that `hs_fail` wrote, and returns `status`:
 *
 *   return hs_hint(error, hs_fail(error, HS_UNAVAILABLE, "no driver"), "install one");
 */
static inline HsStatus hs_hint(HsError *error, HsStatus status, const char *hint) {
  if (!error) return status;
  size_t used = strlen(error->message), room = sizeof error->message - used;
  if (room <= strlen(hint) + 2) return status;
  memcpy(error->message + used, "; ", 2);
  memcpy(error->message + used + 2, hint, strlen(hint) + 1);
  if (error->struct_size > sizeof error->struct_size + sizeof error->message)
    error->hint_offset = (uint32_t)used + 2;
  return status;
}

#endif
