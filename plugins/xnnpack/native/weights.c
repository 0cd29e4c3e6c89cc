/* XNNPACK wants an address for every weight before it asks its cache whether it has to pack one.
 * A deferred weight gets an address inside a buffer that they all share, and is read into it only
 * on a miss. So a warm start reads no original, and a cold one holds one at a time. */
#include <stdlib.h>

#include "plugin.h"

#define MISSING SIZE_MAX

enum { KERNEL, BIAS };

static int role_of(const HsTensor *weight) { return weight->rank == 1 ? BIAS : KERNEL; }

typedef struct Request {
  HsPackKey key;
  uint32_t sources[1 + MOST_OTHER_SOURCES];
  double recipe[RECIPE_WORDS + 3];
} Request;

static size_t fail(Weights *weights, HsStatus status) {
  if (weights->status == HS_OK) weights->status = status;
  return MISSING;
}

/* Gives the index of the kernel at an address, or else the number of weights. */
static uint32_t packed_from(const Weights *weights, const void *address) {
  uint32_t index = 0;
  while (index < weights->args->weight_count &&
         !(weights->each[index].is_packed && weights->each[index].address == address))
    index++;
  return index;
}

static bool make_request(Weights *weights, const XnnCacheKey *key, Request *request) {
  uint32_t index = packed_from(weights, key->kernel);
  if (index == weights->args->weight_count) {
    fail(weights, hs_fail(weights->error, HS_INTERNAL, "XNNPACK packs a weight of its own making"));
    return false;
  }
  const Weight *kernel = &weights->each[index];
  uint32_t count = 1 + kernel->other_count;
  request->sources[0] = index;
  memcpy(request->sources + 1, kernel->others, sizeof kernel->others);
  const XnnFingerprint *fingerprint = xnn_get_fingerprint(key->fingerprint_id);
  request->recipe[0] = key->seed;
  request->recipe[1] = key->fingerprint_id;
  request->recipe[2] = fingerprint ? fingerprint->value : 0;
  memcpy(request->recipe + 3, kernel->recipe, sizeof kernel->recipe);
  request->key = (HsPackKey){sizeof request->key, count, sizeof request->recipe, request->sources,
                             request->recipe};
  return true;
}

static HsStatus find(Weights *weights, const Request *request, size_t *offset) {
  const void *data = NULL;
  uint64_t size;
  HsStatus status =
      host->find_packed(weights->args->weight_store, &request->key, &data, &size, weights->error);
  *offset = (size_t)data;
  return status;
}

static size_t look_up(void *context, const XnnCacheKey *key) {
  Weights *weights = context;
  Request request;
  size_t offset;
  if (!make_request(weights, key, &request)) return MISSING;
  HsStatus status = find(weights, &request, &offset);
  if (status != HS_NOT_FOUND) return status == HS_OK ? offset : fail(weights, status);
  for (uint32_t i = 0; i < request.key.source_count; i++) {
    const Weight *weight = &weights->each[request.sources[i]];
    if (!weight->is_deferred) continue;
    status = host->read_weight(weights->args->weight_store, request.sources[i],
                               (void *)weight->address, weights->error);
    if (status != HS_OK) return fail(weights, status);
  }
  return MISSING;
}

static void *reserve(void *context, size_t size) {
  Weights *weights = context;
  if (weights->status != HS_OK) return NULL;
  if (size > weights->packed_capacity) {
    host->deallocate(weights->packed);
    weights->packed = host->allocate(size);
    weights->packed_capacity = weights->packed ? size : 0;
  }
  /* Packing leaves the padding of a panel as it finds it. */
  return weights->packed ? memset(weights->packed, 0, size) : NULL;
}

static size_t look_up_or_insert(void *context, const XnnCacheKey *key, void *packed, size_t size) {
  Weights *weights = context;
  Request request;
  size_t offset;
  if (!make_request(weights, key, &request)) return MISSING;
  HsStatus status = find(weights, &request, &offset);
  if (status == HS_NOT_FOUND) {
    const void *stored = NULL;
    status = host->store_packed(weights->args->weight_store, &request.key, packed, size, &stored,
                                weights->error);
    offset = (size_t)stored;
  }
  return status == HS_OK ? offset : fail(weights, status);
}

/* Packed weights never move, so an offset can simply be the address. */
static void *to_address(void *context, size_t offset) {
  (void)context;
  return (void *)offset;
}

static bool is_finalized(void *context) {
  (void)context;
  return true;
}

static XnnStatus ignore_destroy(void *context) {
  (void)context;
  return XNN_SUCCESS;
}

static XnnStatus ignore_alias(void *context, void *alias, void *original) {
  (void)context, (void)alias, (void)original;
  return XNN_SUCCESS;
}

HsStatus open_weights(Weights *weights, const HsInitArgs *args, HsError *error) {
  *weights = (Weights){
      .cache = {weights, look_up, reserve, look_up_or_insert, is_finalized, to_address,
                ignore_destroy, ignore_alias},
      .args = args,
      .each = calloc((size_t)args->weight_count + 1, sizeof(Weight)),
      .error = error,
  };
  uint64_t largest[2] = {0, 0};
  for (uint32_t i = 0; i < args->weight_count; i++) {
    uint64_t size = (uint64_t)hs_byte_count(&args->weights[i]),
             *room = &largest[role_of(&args->weights[i])];
    if (*room < size) *room = size;
  }
  for (int role = KERNEL; role <= BIAS; role++) {
    weights->originals[role] =
        host->allocate(largest[role] + (uint64_t)args->weight_count * HS_ALIGNMENT);
  }
  if (weights->each && weights->originals[KERNEL] && weights->originals[BIAS]) return HS_OK;
  return hs_fail(error, HS_OUT_OF_MEMORY, "no memory to pack weights");
}

HsStatus weight_address(Weights *weights, uint32_t index, bool deferred, const void **address) {
  Weight *weight = &weights->each[index];
  weight->is_deferred = deferred;
  if (deferred) {
    weight->address =
        weights->originals[role_of(&weights->args->weights[index])] + (size_t)index * HS_ALIGNMENT;
  } else {
    HS_TRY(host->map_weight(weights->args->weight_store, index, &weight->address, weights->error));
  }
  *address = weight->address;
  return HS_OK;
}

bool mark_packed(Weights *weights, Weight *weight) {
  if (packed_from(weights, weight->address) < weights->args->weight_count) {
    size_t size = (size_t)hs_byte_count(&weights->args->weights[weight - weights->each]);
    weight->copy = host->allocate(size);
    if (!weight->copy) return false;
    weight->address = memcpy(weight->copy, weight->address, size);
  }
  weight->is_packed = true;
  return true;
}

void close_weights(Weights *weights) {
  for (uint32_t i = 0; weights->each && i < weights->args->weight_count; i++)
    host->deallocate(weights->each[i].copy);
  free(weights->each);
  host->deallocate(weights->originals[KERNEL]);
  host->deallocate(weights->originals[BIAS]);
  host->deallocate(weights->packed);
  *weights = (Weights){.cache = weights->cache};
}
