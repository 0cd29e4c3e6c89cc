/* A library between XNNPACK and pthreadpool that keeps subnormal numbers.
 *
 * XNNPACK has pthreadpool flush them to zero in every loop, and has no option against it. Then
 * 1e-40 / 1e-40 is NaN, and ceil(1e-40) is 0. obtain_xnnpack.py points XNNPACK's calls at the
 * functions below, which clear that flag and call pthreadpool. */
#include <stddef.h>
#include <stdint.h>

enum { DISABLE_DENORMALS = 1 };

/* A loop takes between one and eight ranges and tile sizes. */
#define SIZES_1(type) type a
#define SIZES_2(type) SIZES_1(type), type b
#define SIZES_3(type) SIZES_2(type), type c
#define SIZES_4(type) SIZES_3(type), type d
#define SIZES_5(type) SIZES_4(type), type e
#define SIZES_6(type) SIZES_5(type), type f
#define SIZES_7(type) SIZES_6(type), type g
#define SIZES_8(type) SIZES_7(type), type h
#define LEADING void *pool, void (*task)(void), void *context

#define FORWARD(name, parameters, ...)                                                             \
  void hotshoe_pthreadpool_parallelize_##name parameters;                                          \
  __attribute__((visibility("default"))) void hotshoe_subnormals_##name parameters {               \
    hotshoe_pthreadpool_parallelize_##name(pool, task, context, __VA_ARGS__,                       \
                                           flags & ~(uint32_t)DISABLE_DENORMALS);                  \
  }
#define LOOP(name, count)                                                                          \
  FORWARD(name, (LEADING, SIZES_##count(size_t), uint32_t flags), SIZES_##count())
/* On Arm, these loops tell each task the kind of core that it runs on. */
#define UARCH_LOOP(name, count)                                                                    \
  FORWARD(name, (LEADING, uint32_t usual, uint32_t last, SIZES_##count(size_t), uint32_t flags),   \
          usual, last, SIZES_##count())

LOOP(1d, 1)
LOOP(1d_with_thread, 1)
LOOP(1d_tile_1d, 2)
LOOP(1d_tile_1d_dynamic, 2)
LOOP(1d_tile_1d_dynamic_with_thread, 2)
LOOP(2d, 2)
LOOP(2d_with_thread, 2)
LOOP(2d_tile_1d, 3)
LOOP(2d_tile_1d_dynamic, 3)
LOOP(2d_tile_1d_dynamic_with_thread, 3)
LOOP(2d_tile_2d, 4)
LOOP(2d_tile_2d_dynamic, 4)
LOOP(2d_tile_2d_dynamic_with_thread, 4)
LOOP(3d, 3)
LOOP(3d_tile_1d, 4)
LOOP(3d_tile_1d_with_thread, 4)
LOOP(3d_tile_1d_dynamic, 4)
LOOP(3d_tile_1d_dynamic_with_thread, 4)
LOOP(3d_tile_2d, 5)
LOOP(3d_tile_2d_dynamic, 5)
LOOP(3d_tile_2d_dynamic_with_thread, 5)
LOOP(4d, 4)
LOOP(4d_tile_2d, 6)
LOOP(4d_tile_2d_dynamic, 6)
LOOP(5d, 5)
LOOP(5d_tile_2d, 7)
LOOP(6d_tile_2d, 8)

UARCH_LOOP(1d_tile_1d_dynamic_with_uarch_with_thread, 2)
UARCH_LOOP(2d_tile_1d_with_uarch, 3)
UARCH_LOOP(2d_tile_1d_dynamic_with_uarch_with_thread, 3)
UARCH_LOOP(2d_tile_2d_with_uarch, 4)
UARCH_LOOP(2d_tile_2d_dynamic_with_uarch, 4)
UARCH_LOOP(3d_tile_1d_with_uarch, 4)
UARCH_LOOP(3d_tile_1d_with_uarch_with_thread, 4)
UARCH_LOOP(3d_tile_2d_with_uarch, 5)
UARCH_LOOP(3d_tile_2d_dynamic_with_uarch, 5)
UARCH_LOOP(4d_tile_2d_with_uarch, 6)
UARCH_LOOP(4d_tile_2d_dynamic_with_uarch, 6)
