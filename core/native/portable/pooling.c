/* Padding takes no part in a maximum, and does not count toward an average. */
#include "vector_math.h"
#include "window.h"

enum { WINDOW_HEIGHT = AFTER_WINDOW, WINDOW_WIDTH };

ALWAYS_INLINE void pool(const Call *call, int64_t first, int64_t end, const bool average) {
  int64_t channels = call->output.shape[3];
  Pixel pixel = output_pixel(call, first);
  for (int64_t index = first; index < end; index++, next_pixel(call, &pixel)) {
    float *restrict output = (float *)call->output.data + index * channels, count = 0;
    for (int64_t j = 0; j < channels; j++) output[j] = average ? 0 : -INFINITY;
    for (int64_t row = 0; row < call->attributes[WINDOW_HEIGHT].integer; row++) {
      for (int64_t column = 0; column < call->attributes[WINDOW_WIDTH].integer; column++) {
        const float *input = under_window(call, pixel, row, column);
        if (!input) continue;
        count++;
        for (int64_t j = 0; j < channels; j++) {
          float so_far = output[j], x = input[j];
          output[j] = average ? so_far + x : MAXIMUM(so_far, x);
        }
      }
    }
    for (int64_t j = 0; average && j < channels; j++) output[j] /= count;
  }
}

static void max_range(const void *call, int64_t first, int64_t end) {
  pool(call, first, end, false);
}
static void average_range(const void *call, int64_t first, int64_t end) {
  pool(call, first, end, true);
}

static HsStatus run(const Call *call, Range range) {
  int64_t taps = call->attributes[WINDOW_HEIGHT].integer * call->attributes[WINDOW_WIDTH].integer;
  for_ranges(call, span(&call->output, 0, 3), taps * call->output.shape[3], range, call);
  return HS_OK;
}

static HsStatus max_pool(const Call *call) { return run(call, max_range); }
static HsStatus avg_pool(const Call *call) { return run(call, average_range); }

const Kernel PER_ISA(pooling_kernels)[] = {
    {"max_pool", .run = max_pool}, {"avg_pool", .run = avg_pool}, {0}};
