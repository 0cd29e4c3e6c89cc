/* A weight that is computed from others is stored as a plan for `portable`, which runs here. */
#include <stdlib.h>

#include "internal.h"

/* `tensors` and `buffers` hold the derivation's inputs, and then its output. */
static HsStatus derive(const HsStoredPlan *derivation, HsSession *session, const HsTensor *tensors,
                       void *const *buffers, HsOptions *options) {
  hs_options_init(options);
  hs_options_set_string(options, "isa", "auto", NULL);
  uint32_t count = derivation->weight_count;
  HsSignature signature = {.input_count = count, .output_count = 1};
  HsPlanSource source = {.code = derivation->code,
                         .code_size = derivation->code_size,
                         .backend_count = 1,
                         .backends = &(HsPlanBackend){.table = hs_portable(), .options = options}};
  HS_TRY(hs_add_plan(session, &source));
  HsCall call = {.signature = &signature, .inputs = tensors, .outputs = tensors + count};
  return hs_run(session, &call, buffers);
}

HsStatus hs_bundle_weight(const HsBundle *bundle, uint32_t index, int32_t threads,
                          void *destination, HsError *error) {
  const HsStoredWeight *weight = &bundle->weights[index];
  if (weight->tensor.data) {
    memcpy(destination, weight->tensor.data, size_of(&weight->tensor));
    return HS_OK;
  }
  const HsStoredPlan *derivation = &weight->derivation;
  size_t count = derivation->weight_count;
  /* It needs a session of its own, since the caller's is in the middle of an `init`. */
  HsSession *session = hs_session_create(&(HsSessionArgs){.threads = threads, .cpus = threads});
  HsTensor *tensors = calloc(count + 1, sizeof *tensors);
  void **buffers = calloc(count + 1, sizeof *buffers);
  HsOptions *options = malloc(sizeof *options);
  HsStatus status = session && tensors && buffers && options ? HS_OK : no_memory(error);
  if (status == HS_OK) {
    for (size_t i = 0; i <= count; i++) {
      tensors[i] = i < count ? bundle->weights[derivation->weights[i]].tensor : weight->tensor;
      buffers[i] = i < count ? tensors[i].data : destination;
    }
    if ((status = derive(derivation, session, tensors, buffers, options)) != HS_OK) {
      hs_fail(error, status, "cannot compute weight %u: %.1900s", (unsigned)index,
              hs_session_failure(session)->error.message);
    }
  }
  free(options);
  free(buffers);
  free(tensors);
  if (session) hs_session_destroy(session);
  return status;
}
