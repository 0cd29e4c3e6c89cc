/* The Vulkan backend's table. */
#include "hotshoe/stored_blobs.h"
#include "plugin.h"

const HsHost *host;

#define OPTION(kind, ...)                                                                          \
  {.struct_size = sizeof(HsOptionSpec), .type = HS_OPTION_##kind, __VA_ARGS__}

static const HsOptionSpec option_specs[] = {
    OPTION(STRING, .key = "device", .flags = HS_OPTION_RUN_TIME_ONLY,
           .help = "A device's number, or part of its name. By default the best GPU."),
    OPTION(BOOL, .key = "fp16",
           .help = "Keep the weights of products and convolutions in float16."),
    OPTION(STRING, .key = "tiling", .flags = HS_OPTION_RUN_TIME_ONLY, .default_text = "auto",
           .choices = (const char *const[]){"auto", "shared", "registers", NULL},
           .help = "Whether products stage their tiles in shared memory; auto does on a GPU."),
    OPTION(INT, .key = "largest_tensor", .default_number = 1 << 27, .minimum = 1 << 12,
           .maximum = 1 << 30,
           .help = "In bytes. Larger weights are split, and larger tensors declined."),
    OPTION(BOOL, .key = "validation", .flags = HS_OPTION_RUN_TIME_ONLY,
           .help = "Turn on the validation layers, and fail on any message."),
};

static HsStatus probe(void *context, const HsOptions *options, HsDevice *device, HsError *error) {
  (void)context;
  Adapter adapter;
  int64_t largest = 0;
  HS_TRY(choose_adapter(options, &adapter, error));
  HS_TRY(hs_options_get_int(options, "largest_tensor", &largest, error));
  const VkPhysicalDeviceProperties *properties = &adapter.properties;
  if (largest > properties->limits.maxStorageBufferRange) {
    return hs_fail(error, HS_UNAVAILABLE, "'largest_tensor' is over the %u bytes that %s can bind",
                   (unsigned)properties->limits.maxStorageBufferRange, properties->deviceName);
  }
  snprintf(device->description, sizeof device->description, "%s", properties->deviceName);
  if (properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) device->flags = HS_DEVICE_EMULATED;
  /* An integrated GPU shares the CPU's memory bus, and is not known to beat XNNPACK. */
  device->rank = properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 200 : 50;
  return HS_OK; /* Blobs and weights are the same for every device, so it has no identity. */
}

/* Bundles hold blobs, so raise the version with any change to what one says. */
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
    .name = "vulkan",
    .context = &defaults,
    .probe = probe,
    .set_option = hs_keep_option,
    .get_option = hs_kept_option,
    .init = init_step,
    .execute = execute_step,
    .destroy = destroy_step,
    .find_extension = find_extension,
};

HS_EXPORT HsStatus hotshoe_plugin_entry(const HsHost *given_host, HsError *error) {
  HS_TRY(hs_register(given_host, &backend, error));
  host = given_host;
  return HS_OK;
}
