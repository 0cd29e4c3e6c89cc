/* In the Python package libhotshoe is `portable`'s plugin library too, and is opened like any. */
#include "../runtime/api.h"
#include "hotshoe/plugin.h"

HS_EXPORT HsStatus hotshoe_plugin_entry(const HsHost *host, HsError *error) {
  return hs_portable_entry(host, error);
}
