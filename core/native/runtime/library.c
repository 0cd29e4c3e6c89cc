/* Opens a plugin's shared library, and says what is wrong with one that does not open. */
#include "library.h"

#include <dlfcn.h>
#include <errno.h>

#include "hotshoe/plugin.h"

#if defined(__ELF__)
#include <link.h>

/* The linker's name for the header of the file that this code is in. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static const char *machine_name(const ElfW(Ehdr) * header) {
  static const struct {
    unsigned code;
    const char *name;
  } machines[] = {{EM_X86_64, "x86-64"},  {EM_386, "32-bit x86"}, {EM_AARCH64, "aarch64"},
                  {EM_ARM, "32-bit Arm"}, {EM_RISCV, "RISC-V"},   {EM_PPC64, "PowerPC"}};
  for (size_t i = 0; i < HS_COUNT(machines); i++) {
    if (machines[i].code == header->e_machine) return machines[i].name;
  }
  return "another CPU";
}

static bool has_all_segments(FILE *file, const ElfW(Ehdr) * header) {
  if (fseek(file, 0, SEEK_END) != 0) return false;
  uint64_t size = (uint64_t)ftell(file);
  if (fseek(file, (long)header->e_phoff, SEEK_SET) != 0) return false;
  for (unsigned i = 0; i < header->e_phnum; i++) {
    ElfW(Phdr) segment;
    if (fread(&segment, sizeof segment, 1, file) != 1) return false;
    if (segment.p_type != PT_LOAD) continue;
    if (segment.p_offset > size || segment.p_filesz > size - segment.p_offset) return false;
  }
  return true;
}

/* dlopen says that a library for another CPU does not exist, and crashes on one that is cut. */
static HsStatus check_format(FILE *file, const char *path, HsError *error) {
  const ElfW(Ehdr) *own = &__ehdr_start;
  ElfW(Ehdr) header = {0};
  size_t size = fread(&header, 1, sizeof header, file);
  if (size < sizeof(Elf32_Ehdr) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return hs_fail(error, HS_UNAVAILABLE,
                   "%s is not an ELF library; install the plugin's build for this system", path);
  }
  if (header.e_machine != own->e_machine || header.e_ident[EI_CLASS] != own->e_ident[EI_CLASS]) {
    return hs_fail(error, HS_UNAVAILABLE,
                   "%s is built for %s, and this process is %s; install the plugin's build for %s",
                   path, machine_name(&header), machine_name(own), machine_name(own));
  }
  if (has_all_segments(file, &header)) return HS_OK;
  return hs_fail(error, HS_UNAVAILABLE, "%s is cut short; reinstall the plugin", path);
}
#else
static HsStatus check_format(FILE *file, const char *path, HsError *error) {
  (void)file, (void)path, (void)error;
  return HS_OK;
}
#endif

static HsStatus check_file(const char *path, HsError *error) {
  if (path[0] != '/') {
    return hs_fail(error, HS_INVALID_ARGUMENT,
                   "the library path '%s' is not absolute; give the whole path", path);
  }
  FILE *file = fopen(path, "rb");
  if (!file) {
    return hs_fail(error, HS_UNAVAILABLE, "its library %s does not open (%s); reinstall the plugin",
                   path, strerror(errno));
  }
  HsStatus status = check_format(file, path, error);
  fclose(file);
  return status;
}

/* The plugin's own file is sound by now, so what the loader cannot find is something it needs. */
static HsStatus explain_refusal(const char *path, const char *reason, HsError *error) {
  const char *after_name = strstr(reason, ": cannot open shared object");
  if (after_name && strncmp(reason, path, strlen(path)) != 0) {
    return hs_fail(error, HS_UNAVAILABLE,
                   "its library needs %.*s, which is not found; install that library, or add its "
                   "folder to LD_LIBRARY_PATH",
                   (int)(after_name - reason), reason);
  }
  return hs_fail(error, HS_UNAVAILABLE,
                 "its library does not load (%s); install a build of the plugin that fits this "
                 "system's libraries",
                 reason);
}

HsStatus hs_find_entry(const char *path, HsPluginEntry *entry, HsError *error) {
  HS_TRY(check_file(path, error));
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return explain_refusal(path, dlerror(), error);
  *(void **)entry = dlsym(library, "hotshoe_plugin_entry");
  if (*entry) return HS_OK;
  return hs_fail(error, HS_NOT_FOUND,
                 "%s does not export hotshoe_plugin_entry; have its author define that function "
                 "with HS_EXPORT and C linkage",
                 path);
}
