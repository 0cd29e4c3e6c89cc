/* Depthwise convolution. A run of neighbouring outputs stays in registers, so that each input
 * pixel is loaded once for all the outputs that it counts in. */
#include "internal.h"

enum { LONG_RUN = 7, SHORT_RUN = 4, WIDEST_WINDOW = 7 };

INLINE void begin_run(const Depthwise *d, Vector *sums, int64_t channel, const int count) {
  Vector bias = d->finish.bias ? load(d->finish.bias + channel) : splat(0);
  UNROLL for (int i = 0; i < count; i++) sums[i] = bias;
}

INLINE void finish_run(const Depthwise *d, Vector *sums, int64_t x, int64_t channel,
                       const int count) {
  const Finish *finish = &d->finish;
  if (finish->residual) {
    const float *residual = finish->residual + x * finish->residual_stride + channel;
    UNROLL for (int i = 0; i < count; i++) sums[i] += load(residual + i * finish->residual_stride);
  }
  Vector low = splat(finish->low), high = splat(finish->high);
  int64_t stride = d->output_stride, room = d->channels - channel;
  float *output = d->output + x * stride + channel;
  UNROLL for (int i = 0; i < count; i++) sums[i] = clamped(sums[i], low, high);
  if (room >= LANES) {
    UNROLL for (int i = 0; i < count; i++) store(output + i * stride, sums[i]);
  } else {
    UNROLL for (int i = 0; i < count; i++) store_first(output + i * stride, sums[i], room);
  }
}

/* Adds `window` neighbouring taps of one row. The first sum's first tap is on the pixel at `first`.
 * Only the `margin` pixels at either end may lie outside the image. */
INLINE void add_taps(const Depthwise *d, Vector *sums, const float *row, int64_t first,
                     const float *weights, const int window, const int stride, const int margin) {
  const int span = (LONG_RUN - 1) * stride + window;
  int64_t step = d->pixel_stride, before = -first, inside = d->width - first;
  const float *pixel = row + first * step;
  Vector taps[WIDEST_WINDOW];
  UNROLL for (int t = 0; t < window; t++) taps[t] = load(weights + t * LANES);
  UNROLL for (int j = 0; j < span; j++, pixel += step) {
    if ((j < margin && j < before) || (j >= span - margin && j >= inside)) continue;
    Vector value = in_register(load(pixel));
    UNROLL for (int t = 0; t < window; t++) {
      int i = (j - t) / stride;
      if (j >= t && (j - t) % stride == 0 && i < LONG_RUN) sums[i] = fused(value, taps[t], sums[i]);
    }
  }
}

/* For a window with at most half its width in the padding on either side. */
INLINE void dense_run(const Depthwise *d, int64_t x, const int window, const int stride) {
  const float *weights = d->weights;
  for (int64_t channel = 0; channel < d->channels; channel += LANES, weights += d->weight_stride) {
    Vector sums[LONG_RUN];
    begin_run(d, sums, channel, LONG_RUN);
    for (int64_t row = 0; row < d->row_count; row++) {
      add_taps(d, sums, d->rows[row] + channel, x * stride - d->left,
               weights + row * window * LANES, window, stride, window / 2);
    }
    finish_run(d, sums, x, channel, LONG_RUN);
  }
}

/* For any window whose taps and outputs are neighbours: it goes in pieces. */
static void wide_run(const Depthwise *d, int64_t x, int64_t channel) {
  enum { PIECE = REGISTERS == 32 ? 6 : 4, ALL = LONG_RUN + PIECE };
  const float *weights = d->weights + channel / LANES * d->weight_stride;
  int64_t start = x - d->left, width = d->window_width;
  Vector sums[LONG_RUN];
  begin_run(d, sums, channel, LONG_RUN);
  for (int64_t row = 0; row < d->row_count; row++, weights += width * LANES) {
    const float *pixels = d->rows[row] + channel;
    /* Taps beyond these meet nothing but padding. */
    int64_t t = start + LONG_RUN > 0 ? 0 : 1 - LONG_RUN - start;
    int64_t end = smaller(width, d->width - start);
    for (; t + PIECE <= end; t += PIECE) {
      if (start + t >= 0 && start + t + ALL - 1 <= d->width) {
        add_taps(d, sums, pixels, start + t, weights + t * LANES, PIECE, 1, 0);
      } else {
        add_taps(d, sums, pixels, start + t, weights + t * LANES, PIECE, 1, ALL);
      }
    }
    for (; t < end; t++) add_taps(d, sums, pixels, start + t, weights + t * LANES, 1, 1, ALL);
  }
  finish_run(d, sums, x, channel, LONG_RUN);
}

/* For any window. */
INLINE void sparse_run(const Depthwise *d, int64_t x, const int count) {
  int64_t first = x * d->stride - d->left, step = d->stride * d->pixel_stride;
  const float *weights = d->weights;
  for (int64_t channel = 0; channel < d->channels; channel += LANES, weights += d->weight_stride) {
    Vector sums[LONG_RUN];
    begin_run(d, sums, channel, count);
    for (int64_t row = 0; row < d->row_count; row++) {
      for (int64_t t = 0, place = first; t < d->window_width; t++, place += d->dilation) {
        Vector tap = load(weights + (row * d->window_width + t) * LANES);
        const float *pixel = d->rows[row] + place * d->pixel_stride + channel;
        if (place >= 0 && place + (count - 1) * d->stride < d->width) {
          UNROLL for (int i = 0; i < count; i++) {
            sums[i] = fused(load(pixel + i * step), tap, sums[i]);
          }
          continue;
        }
        UNROLL for (int i = 0; i < count; i++) {
          if ((uint64_t)(place + i * d->stride) >= (uint64_t)d->width) continue;
          sums[i] = fused(load(pixel + i * step), tap, sums[i]);
        }
      }
    }
    finish_run(d, sums, x, channel, count);
  }
}

/* The last run overlaps the one before it rather than be short. */
#define EACH_RUN(count, call)                                                                      \
  for (int64_t next = 0; next < d->output_width; next += count) {                                  \
    int64_t x = smaller(next, d->output_width - count);                                            \
    call;                                                                                          \
  }

#define EACH_DENSE_WINDOW(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE_DENSE(window, stride)                                                               \
  static void dense_##window##_##stride(const Depthwise *d) {                                      \
    EACH_RUN(LONG_RUN, dense_run(d, x, window, stride))                                            \
  }
#define NAME_DENSE(window, stride) [window][stride] = dense_##window##_##stride,

EACH_DENSE_WINDOW(DEFINE_DENSE)
static void (*const dense[WIDEST_WINDOW + 1][3])(const Depthwise *) = {
    EACH_DENSE_WINDOW(NAME_DENSE)};

static bool is_dense(const Depthwise *d) {
  int64_t window = d->window_width;
  int64_t right = (d->output_width - 1) * d->stride + window - d->left - d->width;
  return window <= WIDEST_WINDOW && d->stride <= 2 && dense[window][d->stride] &&
         d->dilation == 1 && d->left <= window / 2 && right <= window / 2;
}

void KERNEL(depthwise)(const Depthwise *d) {
  if (d->output_width < SHORT_RUN) {
    EACH_RUN(1, sparse_run(d, x, 1))
  } else if (d->output_width < LONG_RUN) {
    EACH_RUN(SHORT_RUN, sparse_run(d, x, SHORT_RUN))
  } else if (is_dense(d)) {
    dense[d->window_width][d->stride](d);
  } else if (d->stride == 1 && d->dilation == 1) {
    /* Channel by channel, since one vector's taps alone may fill the cache. */
    for (int64_t channel = 0; channel < d->channels; channel += LANES) {
      EACH_RUN(LONG_RUN, wide_run(d, x, channel))
    }
  } else {
    EACH_RUN(LONG_RUN, sparse_run(d, x, LONG_RUN))
  }
}
