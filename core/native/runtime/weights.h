/* The weight store as one step sees it. */
#ifndef HOTSHOE_RUNTIME_WEIGHTS_H
#define HOTSHOE_RUNTIME_WEIGHTS_H

#include "api.h"

struct HsWeights {
  const HsWeightSource *source;
  uint32_t backend;
  uint32_t first, count; /* The step's weights among the plan's. */
};

HsStatus hs_map_weight(HsWeights *store, uint32_t index, const void **data, HsError *error);
HsStatus hs_read_weight(HsWeights *store, uint32_t index, void *destination, HsError *error);
HsStatus hs_find_packed(HsWeights *store, const HsPackKey *key, const void **data, uint64_t *size,
                        HsError *error);
HsStatus hs_store_packed(HsWeights *store, const HsPackKey *key, const void *data, uint64_t size,
                         const void **stored, HsError *error);

#endif
