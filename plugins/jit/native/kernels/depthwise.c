/* Depthwise convolution. A run of neighbouring outputs stays in registers, so that each input
 * pixel is loaded once for all the outputs that it counts in. */
#include "internal.h"

enum { LONG_RUN = 7, SHORT_RUN = 4, WIDEST_WINDOW = 7 };

INLINE void begin_run(const Depthwise *d, Vector *sums, int64_t channel, const int count) {
  Vector bias = d->post_ops.bias ? load(d->post_ops.bias + channel) : splat(0);
  UNROLL for (int i = 0; i < count; i++) sums[i] = bias;
}

INLINE void store_run(const Depthwise *d, Vector *sums, int64_t x, int64_t channel,
                      const int count) {
  const PostOps *post_ops = &d->post_ops;
  if (post_ops->residual) {
    const float *residual = post_ops->residual + x * post_ops->residual_stride + channel;
    UNROLL for (int i = 0; i < count; i++) sums[i] +=
        load(residual + i * post_ops->residual_stride);
  }
  Vector low = splat(post_ops->low), high = splat(post_ops->high);
  int64_t stride = d->output_stride, remaining = d->channels - channel;
  float *output = d->output + x * stride + channel;
  UNROLL for (int i = 0; i < count; i++) sums[i] = clamped(sums[i], low, high);
  if (remaining >= LANES) {
    UNROLL for (int i = 0; i < count; i++) store(output + i * stride, sums[i]);
  } else {
    UNROLL for (int i = 0; i < count; i++) store_first(output + i * stride, sums[i], remaining);
  }
}

/* Adds `window` neighbouring taps of one row. The first sum's first tap is on the pixel at `first`.
 * Only the `margin` pixels at either end may lie outside the image. */
INLINE void add_taps(const Depthwise *d, Vector *sums, const float *row, int64_t first,
                     const float *weights, const int window, const int stride, const int margin) {
  const int span = (LONG_RUN - 1) * stride + window;
  int64_t pixel_stride = d->pixel_stride, before = -first, inside = d->width - first;
  const float *pixel = row + first * pixel_stride;
  Vector taps[WIDEST_WINDOW];
  UNROLL for (int t = 0; t < window; t++) taps[t] = load(weights + t * LANES);
  UNROLL for (int j = 0; j < span; j++, pixel += pixel_stride) {
    if ((j < margin && j < before) || (j >= span - margin && j >= inside)) continue;
    Vector value = in_register(load(pixel));
    UNROLL for (int t = 0; t < window; t++) {
      int i = (j - t) / stride;
      if (j >= t && (j - t) % stride == 0 && i < LONG_RUN) sums[i] = fmadd(value, taps[t], sums[i]);
    }
  }
}

/* The window has a constant size, and at most half its width in the padding on either side. */
INLINE void specialized_run(const Depthwise *d, int64_t x, const int window, const int stride) {
  const float *weights = d->weights;
  for (int64_t channel = 0; channel < d->channels; channel += LANES, weights += d->weight_stride) {
    Vector sums[LONG_RUN];
    begin_run(d, sums, channel, LONG_RUN);
    for (int64_t row = 0; row < d->row_count; row++) {
      add_taps(d, sums, d->rows[row] + channel, x * stride - d->left,
               weights + row * window * LANES, window, stride, window / 2);
    }
    store_run(d, sums, x, channel, LONG_RUN);
  }
}

/* This handles a window of any width with stride and dilation 1, a chunk of taps at a time. */
static void wide_run(const Depthwise *d, int64_t x, int64_t channel) {
  enum { CHUNK = REGISTERS == 32 ? 6 : 4, ALL = LONG_RUN + CHUNK };
  const float *weights = d->weights + channel / LANES * d->weight_stride;
  int64_t start = x - d->left, width = d->window_width;
  Vector sums[LONG_RUN];
  begin_run(d, sums, channel, LONG_RUN);
  for (int64_t row = 0; row < d->row_count; row++, weights += width * LANES) {
    const float *pixels = d->rows[row] + channel;
    /* Taps outside this range fall only on padding. */
    int64_t t = start + LONG_RUN > 0 ? 0 : 1 - LONG_RUN - start;
    int64_t end = min64(width, d->width - start);
    for (; t + CHUNK <= end; t += CHUNK) {
      if (start + t >= 0 && start + t + ALL - 1 <= d->width) {
        add_taps(d, sums, pixels, start + t, weights + t * LANES, CHUNK, 1, 0);
      } else {
        add_taps(d, sums, pixels, start + t, weights + t * LANES, CHUNK, 1, ALL);
      }
    }
    for (; t < end; t++) add_taps(d, sums, pixels, start + t, weights + t * LANES, 1, 1, ALL);
  }
  store_run(d, sums, x, channel, LONG_RUN);
}

/* This handles any window, and reuses no loads. */
INLINE void generic_run(const Depthwise *d, int64_t x, const int count) {
  int64_t first = x * d->stride - d->left, input_stride = d->stride * d->pixel_stride;
  const float *weights = d->weights;
  for (int64_t channel = 0; channel < d->channels; channel += LANES, weights += d->weight_stride) {
    Vector sums[LONG_RUN];
    begin_run(d, sums, channel, count);
    for (int64_t row = 0; row < d->row_count; row++) {
      for (int64_t t = 0, column = first; t < d->window_width; t++, column += d->dilation) {
        Vector tap = load(weights + (row * d->window_width + t) * LANES);
        const float *pixel = d->rows[row] + column * d->pixel_stride + channel;
        if (column >= 0 && column + (count - 1) * d->stride < d->width) {
          UNROLL for (int i = 0; i < count; i++) {
            sums[i] = fmadd(load(pixel + i * input_stride), tap, sums[i]);
          }
          continue;
        }
        UNROLL for (int i = 0; i < count; i++) {
          if ((uint64_t)(column + i * d->stride) >= (uint64_t)d->width) continue;
          sums[i] = fmadd(load(pixel + i * input_stride), tap, sums[i]);
        }
      }
    }
    store_run(d, sums, x, channel, count);
  }
}

/* The last run overlaps the one before it rather than be short. */
#define EACH_RUN(count, call)                                                                      \
  for (int64_t next = 0; next < d->output_width; next += count) {                                  \
    int64_t x = min64(next, d->output_width - count);                                              \
    call;                                                                                          \
  }

#define EACH_SPECIALIZED(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE_SPECIALIZED(window, stride)                                                         \
  static void specialized_##window##_##stride(const Depthwise *d) {                                \
    EACH_RUN(LONG_RUN, specialized_run(d, x, window, stride))                                      \
  }
#define NAME_SPECIALIZED(window, stride) [window][stride] = specialized_##window##_##stride,

EACH_SPECIALIZED(DEFINE_SPECIALIZED)
static void (*const specialized[WIDEST_WINDOW + 1][3])(const Depthwise *) = {
    EACH_SPECIALIZED(NAME_SPECIALIZED)};

static bool is_specialized(const Depthwise *d) {
  int64_t window = d->window_width;
  int64_t right = (d->output_width - 1) * d->stride + window - d->left - d->width;
  return window <= WIDEST_WINDOW && d->stride <= 2 && specialized[window][d->stride] &&
         d->dilation == 1 && d->left <= window / 2 && right <= window / 2;
}

void KERNEL(depthwise)(const Depthwise *d) {
  if (d->output_width < SHORT_RUN) {
    EACH_RUN(1, generic_run(d, x, 1))
  } else if (d->output_width < LONG_RUN) {
    EACH_RUN(SHORT_RUN, generic_run(d, x, SHORT_RUN))
  } else if (is_specialized(d)) {
    specialized[d->window_width][d->stride](d);
  } else if (d->stride == 1 && d->dilation == 1) {
    /* Channels are the outer loop, since one vector's taps alone may fill the cache. */
    for (int64_t channel = 0; channel < d->channels; channel += LANES) {
      EACH_RUN(LONG_RUN, wide_run(d, x, channel))
    }
  } else {
    EACH_RUN(LONG_RUN, generic_run(d, x, LONG_RUN))
  }
}
