/* What the runtime knows about `portable` beyond the ABI, so that it can check a whole bundle. */
#ifndef HOTSHOE_PORTABLE_PORTABLE_H
#define HOTSHOE_PORTABLE_PORTABLE_H

#include <stdbool.h>

#include "hotshoe/backend.h"

/* Makes all of `init`'s checks. It uses just the blob and the tensors' types and shapes. */
HsStatus portable_check(const HsInitArgs *args, HsError *error);

/* Whether a step that passed those checks is one that HS_LOAD_STRICT allows. Python's list of them,
 * with the reason, is in runtime/placement.py. */
bool portable_is_core_operator(const HsInitArgs *args);

#endif
