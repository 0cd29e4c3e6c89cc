/* The core's own backend. It is linked in, and registers as any plugin does. */
#ifndef HOTSHOE_PORTABLE_H
#define HOTSHOE_PORTABLE_H

#include "hotshoe/backend.h"

HsStatus hs_portable_entry(const HsHost *host, HsError *error);

#endif
