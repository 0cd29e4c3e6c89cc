#include "weights.h"

#include <stdlib.h>

#include "hotshoe/error.h"

static HsStatus check_index(const HsWeights *store, uint32_t index, HsError *error) {
  if (index < store->count) return HS_OK;
  return hs_fail(error, HS_INVALID_ARGUMENT, "asked for weight %u of a step that has %u",
                 (unsigned)index, (unsigned)store->count);
}

static HsStatus described(HsStatus status, HsError *error) {
  return status == HS_OK ? HS_OK : hs_fail(error, status, "a weight is not in the store");
}

/* Copies `key` with its sources counted through the whole plan. The caller frees them. */
static HsStatus plan_wide(const HsWeights *store, const HsPackKey *key, HsPackKey *copy,
                          HsError *error) {
  for (uint32_t i = 0; i < key->source_count; i++)
    HS_TRY(check_index(store, key->sources[i], error));
  uint32_t *sources = calloc((size_t)key->source_count + 1, sizeof *sources);
  *copy = (HsPackKey){sizeof *copy, key->source_count, key->recipe_size, sources, key->recipe};
  if (!sources) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  for (uint32_t i = 0; i < key->source_count; i++) sources[i] = store->first + key->sources[i];
  return HS_OK;
}

HsStatus hs_map_weight(HsWeights *store, uint32_t index, const void **data, HsError *error) {
  HS_TRY(check_index(store, index, error));
  return described(store->source->map(store->source->context, store->first + index, data), error);
}

HsStatus hs_read_weight(HsWeights *store, uint32_t index, void *destination, HsError *error) {
  HS_TRY(check_index(store, index, error));
  const HsWeightSource *source = store->source;
  return described(source->read(source->context, store->first + index, destination), error);
}

HsStatus hs_find_packed(HsWeights *store, const HsPackKey *key, const void **data, uint64_t *size,
                        HsError *error) {
  HsPackKey copy = {0};
  HS_TRY(plan_wide(store, key, &copy, error));
  HsStatus status = store->source->find(store->source->context, store->backend, &copy, data, size);
  free((void *)copy.sources);
  return described(status, error);
}

HsStatus hs_store_packed(HsWeights *store, const HsPackKey *key, const void *data, uint64_t size,
                         const void **stored, HsError *error) {
  HsPackKey copy = {0};
  HS_TRY(plan_wide(store, key, &copy, error));
  const HsWeightSource *source = store->source;
  HsStatus status = source->store(source->context, store->backend, &copy, data, size, stored);
  free((void *)copy.sources);
  return described(status, error);
}
