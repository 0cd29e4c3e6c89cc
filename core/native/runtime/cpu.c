#include <stdio.h>

#include "api.h"

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>

void hs_cpu_signature(char *text, uint32_t size) {
  unsigned basic[4] = {0}, extended[4] = {0}, saved_state = 0, unused;
  __get_cpuid(1, &basic[0], &basic[1], &basic[2], &basic[3]);
  __get_cpuid_count(7, 0, &extended[0], &extended[1], &extended[2], &extended[3]);
  if (basic[2] & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved_state), "=d"(unused) : "c"(0));
  /* basic[1] is left out: it holds the number of the core that answered. */
  snprintf(text, size, "x86 %x %x %x %x %x %x %x", basic[0], basic[2], basic[3], extended[1],
           extended[2], extended[3], saved_state);
}

#elif defined(__linux__)
#include <sys/auxv.h>

void hs_cpu_signature(char *text, uint32_t size) {
  const char *platform = (const char *)getauxval(AT_PLATFORM);
  snprintf(text, size, "%s %lx %lx", platform ? platform : "", getauxval(AT_HWCAP),
           getauxval(AT_HWCAP2));
}

#else
#include <sys/utsname.h>

void hs_cpu_signature(char *text, uint32_t size) {
  struct utsname system = {0};
  uname(&system);
  snprintf(text, size, "%.64s %.128s", system.machine, system.version);
}
#endif
