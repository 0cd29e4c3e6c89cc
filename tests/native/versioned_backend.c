/* The toy, as plugins of other ages would be, and as one that needs or shares symbols. */
#define ENTRY toy_entry
#define LINKAGE static
#include "toy_backend.c"

#ifdef FACTOR
/* Not hidden, and defined in each of two plugins. */
float shared_factor(void) { return FACTOR; }
#elif defined(VENDOR)
float shared_factor(void);
#else
static float shared_factor(void) { return 1; }
#endif

static const void *find_extension(void *context, const char *name, uint32_t version) {
  return strcmp(name, "toy") == 0 && version == 1 ? context : NULL;
}

static HsStatus versioned_init(void *context, HsInitArgs *args, HsExecutable **executable,
                               HsError *error) {
#if HS_ABI_MINOR > 90
  /* The tests' later header appends `later` to each struct that may grow. */
  if (HS_HAS_FIELD(args, HsInitArgs, later) || HS_HAS_FIELD(host, HsHost, later)) {
    return hs_fail(error, HS_INTERNAL, "the host claims a field that it cannot know");
  }
#endif
  HS_TRY(init(context, args, executable, error));
  (*executable)->gain *= shared_factor();
  return HS_OK;
}

HS_EXPORT HsStatus hotshoe_plugin_entry(const HsHost *given_host, HsError *error) {
  backend.init = versioned_init;
  backend.find_extension = find_extension;
#if HS_ABI_MINOR > 90
  backend.later = UINT64_MAX;
  for (size_t i = 0; i < HS_COUNT(specs); i++) specs[i].later = UINT64_MAX;
#endif
  return toy_entry(given_host, error);
}
