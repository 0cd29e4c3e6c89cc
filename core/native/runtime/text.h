/* Building a message piece by piece. */
#ifndef HOTSHOE_RUNTIME_TEXT_H
#define HOTSHOE_RUNTIME_TEXT_H

#include "hotshoe/plugin.h"

#ifdef __MINGW_PRINTF_FORMAT
__attribute__((format(__MINGW_PRINTF_FORMAT, 2, 3)))
#else
__attribute__((format(printf, 2, 3)))
#endif
static inline void append(HsError *error, const char *format, ...) {
  if (!error) return;
  size_t used = strlen(error->message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
  va_end(arguments);
}

#endif
