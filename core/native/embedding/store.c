/* The weight store of an application. Stored weights are used in place. Derived and packed ones
 * stay in memory until the model is closed, and its cases and methods share them. */
#include <stdlib.h>

#include "model.h"

/* As a `backend`: the weight as it is. */
#define DERIVED UINT32_MAX

struct Made {
  Made *next;
  uint32_t backend, source_count;
  uint64_t recipe_size, size;
  void *data;
  int64_t sources[]; /* The recipe follows them. */
};

static Made **list_for(const Requests *requests, const HsPackKey *key) {
  const HsModel *model = requests->model;
  return &model->made[key->source_count ? requests->plan->weights[key->sources[0]]
                                        : model->bundle->weight_count];
}

static bool has_key(const Made *made, const Requests *requests, const HsPackKey *key) {
  if (made->source_count != key->source_count || made->recipe_size != key->recipe_size)
    return false;
  for (uint32_t i = 0; i < key->source_count; i++) {
    if (made->sources[i] != requests->plan->weights[key->sources[i]]) return false;
  }
  return !key->recipe_size ||
         memcmp(made->sources + key->source_count, key->recipe, (size_t)key->recipe_size) == 0;
}

static const Made *look_up(const Requests *requests, uint32_t backend, const HsPackKey *key) {
  const Made *made = *list_for(requests, key);
  while (made && (made->backend != backend || !has_key(made, requests, key))) made = made->next;
  return made;
}

/* It takes `data` over, also when it fails. */
static HsStatus keep(const Requests *requests, uint32_t backend, const HsPackKey *key, void *data,
                     uint64_t size) {
  Made *made =
      malloc(sizeof *made + key->source_count * sizeof(int64_t) + (size_t)key->recipe_size);
  if (!made) {
    hs_deallocate(data);
    return HS_OUT_OF_MEMORY;
  }
  Made **list = list_for(requests, key);
  *made = (Made){*list, backend, key->source_count, key->recipe_size, size, data};
  for (uint32_t i = 0; i < key->source_count; i++)
    made->sources[i] = requests->plan->weights[key->sources[i]];
  if (key->recipe_size)
    memcpy(made->sources + key->source_count, key->recipe, (size_t)key->recipe_size);
  *list = made;
  return HS_OK;
}

static HsStatus read_weight(void *context, uint32_t index, void *destination) {
  const Requests *requests = context;
  const HsModel *model = requests->model;
  HsStatus status = hs_bundle_weight(model->bundle, (uint32_t)requests->plan->weights[index],
                                     model->threads, destination, NULL);
  /* Or the originals and their packed copies would all be in memory at once. */
  if (model->mapping) hs_drop_pages(model->mapping, model->size);
  return status;
}

static HsStatus map_weight(void *context, uint32_t index, const void **data) {
  const Requests *requests = context;
  const HsTensor *tensor = &requests->model->bundle->weights[requests->plan->weights[index]].tensor;
  HsPackKey key = {sizeof key, 1, 0, &index, NULL};
  const Made *made = tensor->data ? NULL : look_up(requests, DERIVED, &key);
  *data = made ? made->data : tensor->data;
  if (*data) return HS_OK;
  uint64_t size = (uint64_t)hs_byte_count(tensor);
  void *room = hs_allocate(size);
  HsStatus status = room ? read_weight(context, index, room) : HS_OUT_OF_MEMORY;
  if (status != HS_OK) {
    hs_deallocate(room);
    return status;
  }
  *data = room;
  return keep(requests, DERIVED, &key, room, size);
}

/* From a backend's number in the plan to that in the bundle. */
static uint32_t owner(const Requests *requests, uint32_t backend) {
  return backend ? PORTABLE : requests->plan->backend;
}

static HsStatus find_packed(void *context, uint32_t backend, const HsPackKey *key,
                            const void **data, uint64_t *size) {
  const Made *made = look_up(context, owner(context, backend), key);
  if (!made) return HS_NOT_FOUND;
  *data = made->data;
  *size = made->size;
  return HS_OK;
}

static HsStatus store_packed(void *context, uint32_t backend, const HsPackKey *key,
                             const void *data, uint64_t size, const void **stored) {
  void *copy = hs_allocate(size);
  if (!copy) return HS_OUT_OF_MEMORY;
  if (size) memcpy(copy, data, (size_t)size);
  *stored = copy;
  return keep(context, owner(context, backend), key, copy, size);
}

HsWeightSource hs_weight_source(Requests *requests) {
  return (HsWeightSource){requests, map_weight, read_weight, find_packed, store_packed};
}

void hs_free_made(HsModel *model) {
  for (uint32_t i = 0; i <= model->bundle->weight_count; i++) {
    for (Made *next = model->made[i], *first; (first = next);) {
      next = first->next;
      hs_deallocate(first->data);
      free(first);
    }
  }
}
