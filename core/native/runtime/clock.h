#ifndef HOTSHOE_RUNTIME_CLOCK_H
#define HOTSHOE_RUNTIME_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t hs_nanoseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* It may lag by some milliseconds, and is several times cheaper. */
static inline int64_t hs_coarse_nanoseconds(void) {
#ifdef CLOCK_MONOTONIC_COARSE
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
#else
  return hs_nanoseconds();
#endif
}

#endif
