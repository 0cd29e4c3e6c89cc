/* The tensors that pass between regions. Their memory is reference-counted, so that a tensor which
 * a region only hands on is never copied. */
#ifndef HOTSHOE_RUNTIME_VALUES_H
#define HOTSHOE_RUNTIME_VALUES_H

#include "api.h"

typedef struct Storage Storage;

/* A zeroed list is empty. A tensor without storage is borrowed from the caller. */
typedef struct Values {
  uint32_t count, capacity;
  HsTensor *tensors;
  Storage **storages;
} Values;

HsStatus hs_push_borrowed(Values *values, HsTensor tensor, HsError *error);
HsStatus hs_push_shared(Values *values, const Values *from, uint32_t index, HsError *error);
/* Appends a new tensor of this type and shape. */
HsStatus hs_push_new(Values *values, const HsTensor *type, HsError *error);
/* Appends a stack with no elements yet, for elements like this one. */
HsStatus hs_push_stack(Values *values, const HsTensor *element, HsError *error);
/* Copies an element to the end of a stack, whose room doubles as it grows. `limit` 0 is none. */
HsStatus hs_grow_stack(Values *stacks, uint32_t index, const HsTensor *element, uint64_t limit,
                       HsError *error);
void hs_clear_values(Values *values);
void hs_free_values(Values *values);

#endif
