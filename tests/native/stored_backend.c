/* The toy backend, with blobs that may go into bundles. */
#include "hotshoe/stored_blobs.h"

#ifndef VERSIONS
#define VERSIONS 1, 1
#endif

static const void *find_extension(void *context, const char *name, uint32_t version) {
  static const HsStoredBlobs blobs = {sizeof blobs, VERSIONS};
  (void)context;
  return hs_offer_stored_blobs(&blobs, name, version);
}

#define BEFORE_REGISTERING backend.find_extension = find_extension
#include "toy_backend.c"
