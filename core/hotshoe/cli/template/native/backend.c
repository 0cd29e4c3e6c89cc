/* The native half of the yourname backend. hotshoe/backend.h has the rules for each function. */
#include "hotshoe/plugin.h"
#include "hotshoe/stored_blobs.h"

struct HsExecutable {
  float alpha;
  int64_t count, chunk;
};

typedef struct Loop {
  const HsExecutable *step;
  const float *input;
  float *output;
} Loop;

static const HsHost *host;

static HsStatus probe(void *context, const HsOptions *options, HsDevice *device, HsError *error) {
  (void)context, (void)options, (void)error;
  /* Without a device, call hs_fail with the cause, and return hs_hint with what to do. */
  snprintf(device->description, sizeof device->description, "CPU");
  device->rank = 1;
  return HS_OK;
}

static HsStatus init(void *context, HsInitArgs *args, HsExecutable **executable, HsError *error) {
  (void)context;
  if (args->blob_size != sizeof(HsWord) || args->input_count != 1 || args->output_count != 1 ||
      hs_byte_count(&args->inputs[0]) != hs_byte_count(&args->outputs[0]) ||
      args->outputs[0].type_bits != 32) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "the step is not one that yourname lowered");
  }
  const HsWord *words = args->blob;
  HsExecutable step = {(float)words[0].real, hs_element_count(&args->outputs[0]), 0};
  HS_TRY(hs_options_get_int(args->options, "chunk", &step.chunk, error));
  *executable = host->allocate(sizeof step);
  if (!*executable) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  **executable = step;
  return HS_OK;
}

static void leaky_relu(void *argument, int64_t index, int32_t worker) {
  (void)worker;
  const Loop *loop = argument;
  const HsExecutable step = *loop->step;
  int64_t start = index * step.chunk;
  int64_t end = start + step.chunk < step.count ? start + step.chunk : step.count;
  for (int64_t i = start; i < end; i++) {
    float x = loop->input[i];
    loop->output[i] = x < 0 ? x * step.alpha : x;
  }
}

static HsStatus execute(void *context, HsExecutable *step, const HsExecuteArgs *args,
                        HsError *error) {
  (void)context, (void)error;
  Loop loop = {step, args->inputs[0].data, args->outputs[0].data};
  host->parallel_for(args->session, (step->count + step->chunk - 1) / step->chunk, leaky_relu,
                     &loop);
  return HS_OK;
}

static void destroy(void *context, HsExecutable *step) {
  (void)context;
  host->deallocate(step);
}

/* Lets its blobs go into bundles. Raise `version` whenever hotshoe_lower writes something new. */
static const void *find_extension(void *context, const char *name, uint32_t version) {
  static const HsStoredBlobs blobs = {sizeof blobs, .version = 1, .oldest_version = 1};
  (void)context;
  return hs_offer_stored_blobs(&blobs, name, version);
}

static const HsOptionSpec specs[] = {{
    .struct_size = sizeof(HsOptionSpec),
    .key = "chunk",
    .help = "How many elements a thread takes at a time.",
    .type = HS_OPTION_INT,
    .default_number = 16384,
    .minimum = 1,
    .maximum = 1 << 30,
    .flags = HS_OPTION_RUN_TIME_ONLY,
}};

static HsOptions defaults;

static const HsBackend backend = {
    .struct_size = sizeof backend,
    .abi = HS_ABI(0),
    .name = "yourname",
    .options = specs,
    .option_count = HS_COUNT(specs),
    .option_stride = sizeof *specs,
    .context = &defaults,
    .probe = probe,
    .set_option = hs_keep_option,
    .get_option = hs_kept_option,
    .init = init,
    .execute = execute,
    .destroy = destroy,
    .find_extension = find_extension,
};

HS_EXPORT HsStatus hotshoe_plugin_entry(const HsHost *given_host, HsError *error) {
  HS_TRY(hs_register(given_host, &backend, error));
  host = given_host;
  return HS_OK;
}
