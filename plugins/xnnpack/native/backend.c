/* The XNNPACK backend's table. A step is one XNNPACK runtime, or one function of the C library. */
#include <stdlib.h>

#include "hotshoe/stored_blobs.h"
#include "rewrites.h"

const HsHost *host;

struct HsExecutable {
  LibmFunction *function; /* If it is set, no other member is. */
  Shared *shared;
  XnnRuntime *runtime;
  Weights weights;
  float *literals;
  bool is_set_up;
  XnnExternal externals[]; /* These are the last call's inputs, then its outputs. */
};

static const HsOptionSpec option_specs[] = {
    {
        .struct_size = sizeof(HsOptionSpec),
        .type = HS_OPTION_BOOL,
        .key = "consistent_arithmetic",
        .help = "Use slower kernels whose results do not depend on the CPU's model.",
    },
    {
        .struct_size = sizeof(HsOptionSpec),
        .type = HS_OPTION_BOOL,
        .flags = HS_OPTION_RUN_TIME_ONLY,
        .key = "transient_indirection",
        .help = "Rebuild convolutions' address tables in each call: slower, but less memory for "
                "each shape.",
    },
    {
        .struct_size = sizeof(HsOptionSpec),
        .type = HS_OPTION_BOOL,
        .default_number = 1,
        .key = "winograd",
        .help = "Run large 3x3 convolutions in half the multiplications, with a little more "
                "rounding error.",
    },
};
/* The first two options set these runtime flags. Only the lowering reads the third. */
static const uint32_t option_flags[] = {XNN_CONSISTENT_ARITHMETIC, XNN_TRANSIENT_INDIRECTION};

static HsStatus probe(void *context, const HsOptions *options, HsDevice *device, HsError *error) {
  (void)context, (void)options;
  device->rank = 100;
  snprintf(device->description, sizeof device->description, "CPU");
  return start_xnnpack(error);
}

static void destroy(void *context, HsExecutable *step) {
  (void)context;
  if (step->runtime) xnn_delete_runtime(step->runtime);
  host->deallocate(step->literals);
  free(step);
}

/* XNNPACK infers shapes again by its own rules. A different one would give a wrong result. */
static HsStatus check_output_shapes(const HsExecutable *step, const HsInitArgs *args,
                                    HsError *error) {
  for (uint32_t i = 0; i < args->output_count; i++) {
    size_t rank, shape[XNN_MAX_RANK];
    HS_TRY(checked(xnn_get_external_value_shape(step->runtime, args->input_count + i, &rank, shape),
                   "give a shape", error));
    bool is_same = rank == (size_t)args->outputs[i].rank;
    for (size_t axis = 0; is_same && axis < rank; axis++)
      is_same = shape[axis] == (size_t)args->outputs[i].shape[axis];
    if (!is_same)
      return hs_fail(error, HS_INTERNAL, "XNNPACK gives output %u another shape", (unsigned)i);
  }
  return HS_OK;
}

static HsStatus create_runtime(HsExecutable *step, XnnSubgraph *subgraph, HsInitArgs *args,
                               HsError *error) {
  uint32_t flags = XNN_NO_REWRITES;
  for (size_t i = 0; i < HS_COUNT(option_flags); i++) {
    bool is_set = false;
    HS_TRY(hs_options_get_bool(args->options, option_specs[i].key, &is_set, error));
    if (is_set) flags |= option_flags[i];
  }
  HS_TRY(shared_state(args->session, &step->shared, error));
  HS_TRY(open_weights(&step->weights, args, error));
  HS_TRY(define_subgraph(subgraph, args, &step->weights, &step->literals, error));
  HS_TRY(checked(run_sound_rewrites(subgraph), "fuse operators", error));
  XnnStatus status = xnn_create_runtime_v4(subgraph, &step->weights.cache, step->shared->workspace,
                                           step->shared->threads, flags, &step->runtime);
  HS_TRY(step->weights.status);
  HS_TRY(checked(status, "create a runtime", error));
  HS_TRY(checked(xnn_reshape_runtime(step->runtime), "plan its memory", error));
  return check_output_shapes(step, args, error);
}

static HsStatus init_subgraph(HsExecutable *step, HsInitArgs *args, HsError *error) {
  XnnSubgraph *subgraph = NULL;
  HS_TRY(checked(xnn_create_subgraph(args->input_count + args->output_count, 0, &subgraph),
                 "create a subgraph", error));
  HsStatus status = create_runtime(step, subgraph, args, error);
  xnn_delete_subgraph(subgraph);
  close_weights(&step->weights);
  return status;
}

static HsStatus init(void *context, HsInitArgs *args, HsExecutable **executable, HsError *error) {
  uint32_t external_count = args->input_count + args->output_count;
  HS_TRY(start_xnnpack(error));
  HsExecutable *step = calloc(1, sizeof *step + external_count * sizeof(XnnExternal));
  if (!step) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  HsStatus status = is_libm_step(args) ? find_libm_function(args, &step->function, error)
                                       : init_subgraph(step, args, error);
  if (status == HS_OK) {
    *executable = step;
  } else {
    destroy(context, step);
  }
  return status;
}

static HsStatus execute(void *context, HsExecutable *step, const HsExecuteArgs *args,
                        HsError *error) {
  (void)context;
  if (step->function) {
    run_libm_function(step->function, args);
    return HS_OK;
  }
  uint32_t count = args->input_count + args->output_count;
  for (uint32_t id = 0; id < count; id++) {
    void *data =
        id < args->input_count ? args->inputs[id].data : args->outputs[id - args->input_count].data;
    if (step->externals[id].data != data) step->is_set_up = false;
    step->externals[id] = (XnnExternal){id, data};
  }
  if (!step->is_set_up) {
    HS_TRY(checked(xnn_setup_runtime_v2(step->runtime, count, step->externals), "take the tensors",
                   error));
    step->is_set_up = true;
  }
  XnnStatus status = xnn_invoke_runtime(step->runtime);
  pthreadpool_release_executor_threads(step->shared->threads);
  return checked(status, "run", error);
}

/* Bundles hold blobs, so raise the version with any change to their format or meaning. */
static const void *find_extension(void *context, const char *name, uint32_t version) {
  static const HsStoredBlobs blobs = {sizeof blobs, .version = 2, .oldest_version = 1};
  (void)context;
  return hs_offer_stored_blobs(&blobs, name, version);
}

static HsOptions defaults;

const HsBackend backend = {
    .struct_size = sizeof backend,
    .abi = HS_ABI(0),
    .option_count = HS_COUNT(option_specs),
    .option_stride = sizeof(HsOptionSpec),
    .options = option_specs,
    .name = "xnnpack",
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
