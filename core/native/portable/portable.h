/* What the runtime knows about `portable` beyond the ABI, so that it can check a whole bundle. */
#ifndef HOTSHOE_PORTABLE_PORTABLE_H
#define HOTSHOE_PORTABLE_PORTABLE_H

#include <stdbool.h>

#include "hotshoe/backend.h"

/* All that `init` checks. It uses just the blob and the tensors' types and shapes. */
HsStatus portable_check(const HsInitArgs *args, HsError *error);
/* For a step that has passed: whether its output may be given the memory of this input. */
bool portable_works_in_place(const HsInitArgs *args, uint32_t input);

#endif
