#ifndef HOTSHOE_RUNTIME_LIBRARY_H
#define HOTSHOE_RUNTIME_LIBRARY_H

#include "api.h"

/* Opens a plugin's library for good. A message gives the cause, a semicolon and the cure. */
HsStatus hs_find_entry(const char *path, HsPluginEntry *entry, HsError *error);

#endif
