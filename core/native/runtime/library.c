/* Opens a plugin's shared library, and says what is wrong with one that does not open. */
#include "library.h"

#include <dlfcn.h>

/* The plugin's own file is sound by now, so what the loader cannot find is something it needs. */
static HsStatus explain_refusal(const char *path, const char *reason, HsError *error) {
  const char *after_name = strstr(reason, ": cannot open shared object");
  if (after_name && strncmp(reason, path, strlen(path)) != 0) {
    hs_fail(error, HS_UNAVAILABLE, "its library needs %.*s, which is not found",
            (int)(after_name - reason), reason);
    return hs_hint(error, HS_UNAVAILABLE,
                   "install that library, or add its folder to LD_LIBRARY_PATH");
  }
  hs_fail(error, HS_UNAVAILABLE, "its library does not load (%s)", reason);
  return hs_hint(error, HS_UNAVAILABLE,
                 "install a build of the plugin that fits this system's libraries");
}

HsStatus hs_find_entry(const char *path, HsPluginEntry *entry, HsError *error) {
  if (path[0] != '/') return refuse_relative_path(path, error);
#if defined(__ELF__)
  HS_TRY(hs_check_library(path, error));
#endif
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return explain_refusal(path, dlerror(), error);
  *(void **)entry = dlsym(library, "hotshoe_plugin_entry");
  return *entry ? HS_OK : refuse_missing_entry(path, error);
}
