/* A window that slides over images laid out as [batch, height, width, channels]. */
#ifndef HOTSHOE_PORTABLE_WINDOW_H
#define HOTSHOE_PORTABLE_WINDOW_H

#include "kernel.h"

/* The attributes that convolution and pooling start with. */
enum { STRIDE_Y, STRIDE_X, DILATION_Y, DILATION_X, TOP, LEFT, BOTTOM, RIGHT, AFTER_WINDOW };

typedef struct Pixel {
  int64_t image, y, x;
} Pixel;

static inline Pixel output_pixel(const Call *call, int64_t index) {
  int64_t height = call->output.shape[1], width = call->output.shape[2];
  return (Pixel){index / width / height, index / width % height, index % width};
}

static inline void next_pixel(const Call *call, Pixel *pixel) {
  if (++pixel->x < call->output.shape[2]) return;
  pixel->x = 0;
  if (++pixel->y < call->output.shape[1]) return;
  pixel->y = 0;
  pixel->image++;
}

/* Gives NULL outside the image. */
static inline const void *input_at(const Call *call, int64_t image, int64_t y, int64_t x) {
  const int64_t *shape = call->inputs[0].shape;
  if (y < 0 || y >= shape[1] || x < 0 || x >= shape[2]) return NULL;
  int64_t offset = ((image * shape[1] + y) * shape[2] + x) * shape[3];
  return (const char *)call->inputs[0].data + offset * item_size(call->inputs);
}

/* Gives the input pixel under a position of an output pixel's window, or NULL in the padding. */
static inline const void *under_window(const Call *call, Pixel pixel, int64_t row, int64_t column) {
  const HsWord *a = call->attributes;
  return input_at(call, pixel.image,
                  pixel.y * a[STRIDE_Y].integer + row * a[DILATION_Y].integer - a[TOP].integer,
                  pixel.x * a[STRIDE_X].integer + column * a[DILATION_X].integer - a[LEFT].integer);
}

#endif
