/* The extension by which a backend lets its blobs go into bundles:
 *
 *   static const void *find_extension(void *context, const char *name, uint32_t version) {
 *     static const HsStoredBlobs blobs = {sizeof blobs, .version = 2, .oldest_version = 1};
 *     return hs_offer_stored_blobs(&blobs, name, version);
 *   }
 *
 * A backend that has it promises that a blob, and the weights that it names, hold no CPU machine
 * code and depend on nothing about the machine that lowered it; and that `init` checks a blob, as
 * one may come from a damaged file. The host stores `version` with the blobs. Elsewhere it passes
 * over a backend that does not read that version. To read several, tell them apart by their bytes.
 */
#ifndef HOTSHOE_STORED_BLOBS_H
#define HOTSHOE_STORED_BLOBS_H

#include <stdint.h>
#include <string.h>

#define HS_STORED_BLOBS "hotshoe.stored_blobs"
#define HS_STORED_BLOBS_VERSION 1

typedef struct HsStoredBlobs {
  uint32_t struct_size;
  uint32_t version;        /* What the plugin lowers. It rises with any change or addition. */
  uint32_t oldest_version; /* The oldest that `init` still reads. */
} HsStoredBlobs;

/* The whole of `find_extension` for a backend that has no other. */
static inline const void *hs_offer_stored_blobs(const HsStoredBlobs *table, const char *name,
                                                uint32_t version) {
  return strcmp(name, HS_STORED_BLOBS) == 0 && version == HS_STORED_BLOBS_VERSION ? table : NULL;
}

#endif
