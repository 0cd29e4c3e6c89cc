/* One dispatch of a blob, as hotshoe_vulkan/program.py writes it. */
#ifndef HOTSHOE_VULKAN_DISPATCH_H
#define HOTSHOE_VULKAN_DISPATCH_H

#include "plugin.h"

/* A range of the arena, or with a `weight` of 0 or more, that weight. */
typedef struct Binding {
  int64_t weight, offset, size;
} Binding;

typedef struct Dispatch {
  int64_t needs_barrier, kernel, extents[3];
  Binding bindings[BINDINGS];
  int32_t specializations[SPECIALIZATIONS + 1];
  uint32_t pushed[PUSHED_WORDS];
} Dispatch;

/* Whether its shader stays inside its bindings. Those that are weights are among `weights`. */
bool stays_in_bounds(const Dispatch *dispatch, const HsTensor *weights);

#endif
