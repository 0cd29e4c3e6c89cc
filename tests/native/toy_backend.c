/* A whole backend: it gives -x times its option `gain`. Macros make variants of it, and
 * faulty_backend.c makes worse ones. It must compile against the headers of ABI 1.0. */
#include <stdlib.h>

#include "hotshoe/plugin.h"

#ifndef RANK
#define RANK 50
#endif
#ifndef FLAGS
#define FLAGS 0
#endif
#ifndef MAJOR
#define MAJOR HS_ABI_MAJOR
#endif
#ifndef OLDEST_MINOR
#define OLDEST_MINOR 0
#endif
#ifndef ENTRY
#define ENTRY hotshoe_plugin_entry
#endif
#ifndef LINKAGE
#define LINKAGE HS_EXPORT
#endif
#ifndef FAILS_IN
#define FAILS_IN ""
#endif

struct HsExecutable {
  float gain;
};

static const HsHost *host;

static HsStatus reach(const char *stage, HsStatus status, HsError *error) {
  return strcmp(stage, FAILS_IN) ? HS_OK : hs_fail(error, status, "the toy broke in %s", stage);
}

static HsStatus probe(void *context, const HsOptions *options, HsDevice *device, HsError *error) {
  (void)context;
  const char *colour = "";
  HS_TRY(hs_options_get_string(options, "colour", &colour, error));
  snprintf(device->description, sizeof device->description, "a %.32s toy", colour);
  device->rank = RANK;
  device->flags = FLAGS;
  return reach("probe", HS_UNAVAILABLE, error);
}

static HsStatus init(void *context, HsInitArgs *args, HsExecutable **executable, HsError *error) {
  (void)context;
  bool chatty = false;
  HS_TRY(hs_options_get_bool(args->options, "chatty", &chatty, error));
  if (chatty) host->log(HS_LOG_WARNING, NAME, "hello from C");
  HS_TRY(reach("init", HS_INTERNAL, error));
  *executable = malloc(sizeof **executable);
  if (!*executable) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  (*executable)->gain = (float)((const HsWord *)args->blob)->integer;
  return HS_OK;
}

static HsStatus execute(void *context, HsExecutable *step, const HsExecuteArgs *args,
                        HsError *error) {
  (void)context;
  const float *input = args->inputs[0].data;
  float *output = args->outputs[0].data;
  if (((uintptr_t)input | (uintptr_t)output) % HS_TENSOR_ALIGNMENT) {
    return hs_fail(error, HS_INTERNAL, "a tensor is not aligned");
  }
  int64_t count = hs_element_count(&args->outputs[0]);
  (void)((const volatile char *)(input + count))[HS_PADDING - 1];
  for (int64_t i = 0; i < count; i++) output[i] = -input[i] * step->gain;
  return reach("execute", HS_INTERNAL, error);
}

static void destroy(void *context, HsExecutable *step) {
  (void)context;
  free(step);
}

static HsOptionSpec specs[] = {
    {sizeof *specs, HS_OPTION_INT, .key = "gain", .help = "A factor.", .default_number = 1,
     .minimum = 1, .maximum = 9},
    {sizeof *specs, HS_OPTION_BOOL, HS_OPTION_RUN_TIME_ONLY, .key = "chatty",
     .help = "Log a line."},
    {sizeof *specs, HS_OPTION_STRING, .key = "colour", .help = "Its colour.", .default_text = "red",
     .choices = (const char *const[]){"red", "blue", NULL}},
    {sizeof *specs, HS_OPTION_STRING, .key = "note", .help = "Any text."},
};

static HsOptions defaults;

static HsBackend backend = {
    .struct_size = sizeof backend,
    .abi = {MAJOR, HS_ABI_MINOR > OLDEST_MINOR ? HS_ABI_MINOR : OLDEST_MINOR, OLDEST_MINOR},
    .option_count = HS_COUNT(specs),
    .option_stride = sizeof *specs,
    .options = specs,
    .name = NAME,
    .context = &defaults,
    .probe = probe,
    .set_option = hs_keep_option,
    .get_option = hs_kept_option,
    .init = init,
    .execute = execute,
    .destroy = destroy,
};

LINKAGE HsStatus ENTRY(const HsHost *given_host, HsError *error) {
#ifdef BEFORE_REGISTERING
  BEFORE_REGISTERING;
#endif
  host = given_host;
#ifdef SKIPS_ITS_CHECK
  return host->register_backend(&backend, error);
#else
  return hs_register(host, &backend, error);
#endif
}
