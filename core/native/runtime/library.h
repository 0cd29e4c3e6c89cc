/* Opening a plugin's shared library: library.c for POSIX, or windows.c. */
#ifndef HOTSHOE_RUNTIME_LIBRARY_H
#define HOTSHOE_RUNTIME_LIBRARY_H

#include "api.h"
#include "hotshoe/error.h"

/* Opens the library at an absolute path, for good, and finds its entry function. */
HsStatus hs_find_entry(const char *path, HsPluginEntry *entry, HsError *error);

/* From elf.c. Checks that a library, and those that ship with it, are whole and for this CPU. */
HsStatus hs_check_library(const char *path, HsError *error);

static inline HsStatus refuse_relative_path(const char *path, HsError *error) {
  hs_fail(error, HS_INVALID_ARGUMENT, "the library path '%s' is not absolute", path);
  return hs_hint(error, HS_INVALID_ARGUMENT, "give the whole path");
}

static inline HsStatus refuse_missing_entry(const char *path, HsError *error) {
  hs_fail(error, HS_NOT_FOUND, "%s does not export hotshoe_plugin_entry", path);
  return hs_hint(error, HS_NOT_FOUND,
                 "have its author define that function with HS_EXPORT and C linkage");
}

#endif
