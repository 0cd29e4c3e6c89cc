/* Checks a bundle's header, and has the rest read. */
#include <inttypes.h>
#include <stdlib.h>

#include "internal.h"

enum { FORMAT_VERSION = 1 };

static const char MAGIC[8] = {'\x89', 'H', 'S', 'B', '\r', '\n', '\x1a', '\n'};

typedef struct Header {
  char magic[8];
  uint64_t version;
  uint64_t checksum; /* Of all that follows it. */
  uint64_t file_size, index_size;
} Header;

static HsStatus check_header(const Header *header, uint64_t size, HsError *error) {
  if (size < sizeof MAGIC || memcmp(header->magic, MAGIC, sizeof MAGIC) != 0)
    return hs_fail(error, HS_BAD_DATA, "it is not a bundle; make one with `hotshoe bundle`");
  if (size < sizeof *header + HS_PADDING)
    return hs_fail(error, HS_BAD_DATA, "it is cut short, at %" PRIu64 " bytes; copy it again",
                   size);
  if (header->version != FORMAT_VERSION) {
    return hs_fail(error, HS_VERSION_MISMATCH,
                   "it has format version %" PRIu64
                   ", and this Hotshoe reads version %d; upgrade Hotshoe, or make the bundle again",
                   header->version, FORMAT_VERSION);
  }
  if (header->file_size != size) {
    return hs_fail(error, HS_BAD_DATA,
                   "it has %" PRIu64 " bytes, and should have %" PRIu64 "; copy it again", size,
                   header->file_size);
  }
  uint64_t covered = size - offsetof(Header, file_size);
  if (size % 8 || header->checksum != hs_checksum(&header->file_size, covered / 8))
    return hs_fail(error, HS_BAD_DATA, "it is damaged: its checksum is wrong; copy it again");
  if (header->index_size % 8 || header->index_size > size - sizeof *header - HS_PADDING)
    return hs_fail(error, HS_BAD_DATA, "it is damaged: its index does not fit; make it again");
  return HS_OK;
}

static HsStatus check_portable(const HsBundle *bundle, HsError *error) {
  HsError reason;
  if (!hs_portable()) return no_memory(error);
  if (hs_check_stored(&bundle->backends[PORTABLE], hs_portable(), &reason) == HS_OK) return HS_OK;
  return hs_fail(error, HS_VERSION_MISMATCH, "it needs `portable`, which %.1900s", reason.message);
}

HsStatus hs_bundle_read(const void *bytes, uint64_t size, HsBundle **result, HsError *error) {
  const Header *header = bytes;
  HS_TRY(check_header(header, size, error));
  HsBundle *bundle = calloc(1, sizeof *bundle);
  if (!bundle) return no_memory(error);
  const int64_t *words = (const int64_t *)(header + 1);
  Reader index = {words, words + header->index_size / 8, false};
  HsStatus status = hs_read_index(bundle, &index, bytes, size - HS_PADDING, error);
  if (status == HS_OK) status = check_portable(bundle, error);
  if (status == HS_OK) status = hs_check_plans(bundle, error);
  if (status == HS_OK) {
    *result = bundle;
  } else {
    hs_bundle_free(bundle);
  }
  return status;
}
