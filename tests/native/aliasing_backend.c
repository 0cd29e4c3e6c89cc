/* The toy backend, which declares that it can work in place. It logs when it does. */
#include "hotshoe/backend.h"
#include "hotshoe/stored_blobs.h"

static void add_slots(HsBackend *table);

#define BEFORE_REGISTERING add_slots(&backend)
#include "toy_backend.c"

static const void *find_extension(void *context, const char *name, uint32_t version) {
  static const HsStoredBlobs blobs = {sizeof blobs, 1, 1};
  (void)context;
  return hs_offer_stored_blobs(&blobs, name, version);
}

static int32_t aliased_input(void *context, const HsExecutable *step, uint32_t output) {
  (void)context, (void)step, (void)output;
  return ALIASED;
}

static HsStatus noting_execute(void *context, HsExecutable *step, const HsExecuteArgs *args,
                               HsError *error) {
  if (args->inputs[0].data == args->outputs[0].data) host->log(HS_LOG_WARNING, NAME, "in place");
  return execute(context, step, args, error);
}

static void add_slots(HsBackend *table) {
  table->find_extension = find_extension;
  table->aliased_input = aliased_input;
  table->execute = noting_execute;
}
