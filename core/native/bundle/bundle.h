/* A bundle that has been read and checked. docs/bundles.md has the format. It is private, like
 * runtime/api.h, and cffi reads this file too: keep to declarations. */
#ifndef HOTSHOE_BUNDLE_BUNDLE_H
#define HOTSHOE_BUNDLE_BUNDLE_H

#include "../runtime/api.h"
#include "hotshoe/runtime.h"

#pragma GCC visibility push(default)

/* An option that lowering looked at, and that the device therefore cannot change. */
typedef struct HsStoredOption {
  const char *key, *text;
  int64_t number;
  int32_t type;
} HsStoredOption;

typedef struct HsStoredBackend {
  const char *name;
  uint32_t blob_version, option_count;
  HsStoredOption *options;
} HsStoredBackend;

typedef struct HsStoredPlan {
  uint32_t backend; /* Its steps run on this one of the bundle's, or on `portable`. */
  uint32_t weight_count, step_count, portable_step_count;
  const int64_t *weights; /* Among the bundle's. */
  const void *code;
  uint64_t code_size;
  const char *notes;
} HsStoredPlan;

typedef struct HsStoredWeight {
  HsTensor tensor;         /* It has no data if the weight is derived. */
  HsStoredPlan derivation; /* The plan that computes it. Its weights are the code's inputs. */
} HsStoredWeight;

typedef struct HsStoredCase {
  uint32_t plan_count; /* 0 for constant outputs. Otherwise `portable`'s comes first. */
  HsStoredPlan *plans;
} HsStoredCase;

/* Its plans take the inputs and then the states, and give the outputs and then those written. */
typedef struct HsStoredMethod {
  HsMethod shown;
  uint32_t state_count, written_count;
  const HsStateUse *states;
  HsStoredCase *cases;
} HsStoredMethod;

typedef struct HsBundle {
  uint32_t backend_count, weight_count, state_count, method_count;
  HsStoredBackend *backends; /* `portable` is the first. */
  HsStoredWeight *weights;
  HsTensor *states; /* Each has its first value as its data, or none for zeros. */
  HsStoredMethod *methods;
  void *allocations;
} HsBundle;

/* The bytes are aligned to HS_ALIGNMENT, and outlive the bundle. A message starts with "it". */
HsStatus hs_bundle_read(const void *bytes, uint64_t size, HsBundle **bundle, HsError *error);
void hs_bundle_free(HsBundle *bundle);
/* Copies a weight out, or computes it. */
HsStatus hs_bundle_weight(const HsBundle *bundle, uint32_t index, int32_t threads,
                          void *destination, HsError *error);

/* Finds the first case that these inputs fit, or lists the cases in the error. */
HsStatus hs_find_case(const HsMethod *method, const HsTensor *inputs, uint32_t *number,
                      HsError *error);

/* The version of the blobs that a backend lowers, or 0 if they cannot be stored. */
uint32_t hs_blob_version(const HsBackend *backend);
/* Whether a backend reads the bundle's blobs, and takes its options. A message has no subject. */
HsStatus hs_check_stored(const HsStoredBackend *stored, const HsBackend *backend, HsError *error);

#pragma GCC visibility pop

#endif
