/* The jit backend's table. */
#include "step.h"
#include "supplier.h"

const HsHost *host;
Supplier supplier;

static const HsOptionSpec option_specs[] = {
    {
        .struct_size = sizeof(HsOptionSpec),
        .type = HS_OPTION_STRING,
        .key = "isa",
        .help = "The instruction set that the kernels are compiled for.",
        .default_text = "auto",
        .choices = (const char *const[]){"auto", "avx512", "avx2", "neon", "scalar", NULL},
    },
    {
        .struct_size = sizeof(HsOptionSpec),
        .type = HS_OPTION_BOOL,
        .default_number = 1,
        .key = "winograd",
        .help = "Run 3x3 convolutions in as little as a quarter of the multiplications, with a "
                "little more rounding error and larger packed weights.",
    },
};

/* XNNPACK has 100 and portable 0. NEON has not been timed on hardware, and the scalar kernels are
 * slower than portable's. */
static const struct {
  const char *isa;
  int32_t rank;
} ranks[] = {{"avx512", 150}, {"avx2", 150}, {"neon", 50}, {"scalar", -50}};

static HsStatus chosen_isa(const HsOptions *options, const char **isa, HsError *error) {
  if (supplier.choose) return hs_options_get_string(options, "isa", isa, error);
  return hs_fail(error, HS_UNAVAILABLE, "its kernels are compiled by the package hotshoe_jit");
}

static HsStatus probe(void *context, const HsOptions *options, HsDevice *device, HsError *error) {
  (void)context;
  const char *isa = NULL;
  char name[ISA_NAME_SIZE] = "";
  HS_TRY(chosen_isa(options, &isa, error));
  HS_TRY(supplier.choose(isa, name, error->message));
  for (size_t i = 0; i < HS_COUNT(ranks); i++) {
    if (strcmp(ranks[i].isa, name) == 0) device->rank = ranks[i].rank;
  }
  snprintf(device->description, sizeof device->description, "CPU (%s)", name);
  snprintf(device->identity, sizeof device->identity, "%s", name);
  return HS_OK;
}

static HsStatus init(void *context, HsInitArgs *args, HsExecutable **executable, HsError *error) {
  (void)context;
  const char *isa = NULL;
  const Kernels *kernels = NULL;
  HS_TRY(chosen_isa(args->options, &isa, error));
  HS_TRY(supplier.kernels(isa, &kernels, error->message));
  return create_step(args, isa, kernels, executable, error);
}

static HsStatus execute(void *context, HsExecutable *step, const HsExecuteArgs *args,
                        HsError *error) {
  (void)context, (void)error;
  run_step(step, args);
  return HS_OK;
}

static void destroy(void *context, HsExecutable *step) {
  (void)context;
  destroy_step(step);
}

static const void *find_extension(void *context, const char *name, uint32_t version) {
  (void)context;
  return strcmp(name, "hotshoe.jit.supplier") == 0 && version == 1 ? &supplier : NULL;
}

static HsOptions defaults;

const HsBackend backend = {
    .struct_size = sizeof backend,
    .abi = HS_ABI(0),
    .option_count = HS_COUNT(option_specs),
    .option_stride = sizeof(HsOptionSpec),
    .options = option_specs,
    .name = "jit",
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
