#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hotshoe/plugin.h"

static HsStatus map_descriptor(int descriptor, void **data, uint64_t *size, HsError *error) {
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    return hs_fail(error, HS_INVALID_ARGUMENT, "it is a folder, a device or a pipe, not a file");
  }
  *size = (uint64_t)status.st_size;
  *data = *size && *size <= SIZE_MAX / 2 ? hs_map_file(descriptor, *size, true) : NULL;
  if (*data || !*size) return HS_OK;
  return hs_fail(error, HS_OUT_OF_MEMORY, "it cannot be mapped into memory");
}

HsStatus hs_map_path(const char *path, void **data, uint64_t *size, HsError *error) {
  int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return hs_fail(error, HS_NOT_FOUND, "%s", strerror(errno));
  HsStatus status = map_descriptor(descriptor, data, size, error);
  close(descriptor);
  return status;
}

int32_t hs_usable_cpus(void) {
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 1 ? (int32_t)count : 1;
}
