/* Whether the backend that is here can take what a bundle holds for it. */
#include "hotshoe/stored_blobs.h"
#include "internal.h"

const HsBackend *hs_portable(void) {
  const HsBackend *backend = hs_find_backend("portable");
  if (!backend) hs_enter_plugin(hs_portable_entry, "portable", &backend, &(HsError){0});
  return backend;
}

static HsStoredBlobs blobs_of(const HsBackend *backend) {
  const HsStoredBlobs *table =
      hs_backend_extension(backend, HS_STORED_BLOBS, HS_STORED_BLOBS_VERSION);
  return table && HS_HAS_FIELD(table, HsStoredBlobs, oldest_version) ? *table : (HsStoredBlobs){0};
}

uint32_t hs_blob_version(const HsBackend *backend) { return blobs_of(backend).version; }

HsStatus hs_stored_option(const HsStoredOption *stored, HsOption *option, HsError *error) {
  return hs_option_make(option, stored->key, stored->type, stored->number, stored->text, error);
}

HsStatus hs_check_stored(const HsStoredBackend *stored, const HsBackend *backend, HsError *error) {
  HsStoredBlobs blobs = blobs_of(backend);
  if (!blobs.version)
    return hs_hint(error, hs_fail(error, HS_UNAVAILABLE, "runs no bundles"), "upgrade its plugin");
  if (stored->blob_version > blobs.version || stored->blob_version < blobs.oldest_version) {
    hs_fail(
        error, HS_UNAVAILABLE, "reads blobs of versions %u to %u, and the bundle's have version %u",
        (unsigned)blobs.oldest_version, (unsigned)blobs.version, (unsigned)stored->blob_version);
    return hs_hint(error, HS_UNAVAILABLE,
                   stored->blob_version > blobs.version ? "upgrade it" : "make the bundle again");
  }
  for (uint32_t i = 0; i < stored->option_count; i++) {
    HsOption option;
    HsError reason;
    HS_TRY(hs_stored_option(&stored->options[i], &option, error));
    if (hs_check_option(backend, &option, &reason) == HS_OK) continue;
    hs_fail(error, HS_UNAVAILABLE, "does not take the bundle's options (%.1500s)", reason.message);
    return hs_hint(error, HS_UNAVAILABLE, "make the bundle again");
  }
  return HS_OK;
}
