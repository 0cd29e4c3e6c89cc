/* The transforms of Winograd's method for 3x3 windows, with 2, 3 or 4 outputs a side.
 *
 * All evaluate at 0 and infinity. The smaller ones add 1 and -1, and then 2. The largest adds +-P
 * and +-Q, with P and Q near each other's inverse, which rounds less than 1 and 2 do. */
#include "internal.h"

#define P WINOGRAD_P
#define Q WINOGRAD_Q

INLINE void spread(Vector *y, const Vector *x, const int side) {
  if (side == 2) {
    y[0] = x[2] - x[0], y[1] = x[2] + x[1], y[2] = x[2] - x[1], y[3] = x[3] - x[1];
    return;
  }
  if (side == 3) {
    Vector odd = x[3] - x[1], even = x[2] - x[0];
    y[0] = odd - (even + even), y[1] = odd - (x[2] + x[1]);
    y[2] = fused(x[1] - x[2], splat(3), odd), y[3] = odd, y[4] = (x[4] - x[2]) - (odd + odd);
    return;
  }
  Vector product = splat(P * P * Q * Q), sum = splat(-(P * P + Q * Q));
  Vector even_p = fused(x[2], splat(-Q * Q), x[4]), odd_p = fused(x[1], splat(-Q * Q), x[3]);
  Vector even_q = fused(x[2], splat(-P * P), x[4]), odd_q = fused(x[1], splat(-P * P), x[3]);
  y[0] = fused(x[0], product, fused(x[2], sum, x[4]));
  y[1] = fused(odd_p, splat(P), even_p), y[2] = fused(odd_p, splat(-P), even_p);
  y[3] = fused(odd_q, splat(Q), even_q), y[4] = fused(odd_q, splat(-Q), even_q);
  y[5] = fused(x[1], product, fused(x[3], sum, x[5]));
}

INLINE void gather(Vector *y, const Vector *x, const int side) {
  Vector even_p = x[1] + x[2], odd_p = x[1] - x[2];
  if (side == 2) {
    y[0] = x[0] + even_p, y[1] = odd_p + x[3];
    return;
  }
  if (side == 3) {
    y[0] = x[0] + even_p + x[3], y[1] = odd_p + (x[3] + x[3]);
    y[2] = fused(x[3], splat(4), even_p + x[4]);
    return;
  }
  Vector even_q = x[3] + x[4], odd_q = x[3] - x[4];
  y[0] = x[0] + even_p + even_q;
  y[1] = fused(odd_p, splat(P), odd_q * Q);
  y[2] = fused(even_p, splat(P * P), even_q * (Q * Q));
  y[3] = fused(odd_p, splat(P * P * P), fused(odd_q, splat(Q * Q * Q), x[5]));
}

INLINE void spread_patch(const Patch *given, const int side) {
  const Patch p = *given;
  const int size = side + 2;
  for (int64_t channel = 0; channel < p.channels; channel += LANES) {
    Vector half[6][6], in[6], out[6];
    for (int y = 0; y < size; y++) {
      const float *row = p.pixels + (y - p.top) * p.row_stride + channel;
      bool is_inside = y >= p.top && y < p.bottom;
      if (is_inside && p.left == 0 && p.right == size) {
        UNROLL for (int x = 0; x < size; x++) in[x] = load(row + x * p.pixel_stride);
      } else {
        UNROLL for (int x = 0; x < size; x++) {
          bool is_pixel = is_inside && x >= p.left && x < p.right;
          in[x] = is_pixel ? load(row + (x - p.left) * p.pixel_stride) : splat(0);
        }
      }
      spread(half[y], in, side);
    }
    for (int x = 0; x < size; x++) {
      UNROLL for (int y = 0; y < size; y++) in[y] = half[y][x];
      spread(out, in, side);
      float *points = p.points + x * p.point_stride + channel;
      UNROLL for (int y = 0; y < size; y++) store(points + y * size * p.point_stride, out[y]);
    }
  }
}

void KERNEL(to_points)(const Patch *patch) {
  switch (patch->side) {
  case 2: spread_patch(patch, 2); break;
  case 3: spread_patch(patch, 3); break;
  default: spread_patch(patch, 4);
  }
}

INLINE bool gather_patch(const Patch *given, const Finish *finish, const int side) {
  const Patch p = *given;
  const int size = side + 2;
  Vector low = splat(finish->low), high = splat(finish->high), check = splat(0);
  for (int64_t channel = 0; channel < p.channels; channel += LANES) {
    Vector half[6][4], in[6], out[4];
    Vector bias = finish->bias ? load(finish->bias + channel) : splat(0);
    for (int x = 0; x < size; x++) {
      const float *points = p.points + x * p.point_stride + channel;
      UNROLL for (int y = 0; y < size; y++) in[y] = load(points + y * size * p.point_stride);
      gather(half[x], in, side);
    }
    for (int64_t y = 0; y < p.bottom; y++) {
      UNROLL for (int x = 0; x < size; x++) in[x] = half[x][y];
      gather(out, in, side);
      /* Each point counts in one of these two, and 0 times what is not finite is NaN. */
      check = fused(out[0] + out[side - 1], splat(0), check);
      UNROLL for (int x = 0; x < side; x++) {
        if (x >= p.right) continue;
        int64_t place = y * p.row_stride + x * p.pixel_stride + channel;
        Vector sum = out[x] + bias;
        if (finish->residual) sum += load(finish->residual + place);
        store_within(p.pixels + place, clamped(sum, low, high), p.channels - channel);
      }
    }
  }
  return sum_of(check) == 0;
}

bool KERNEL(from_points)(const Patch *patch, const Finish *finish) {
  switch (patch->side) {
  case 2: return gather_patch(patch, finish, 2);
  case 3: return gather_patch(patch, finish, 3);
  default: return gather_patch(patch, finish, 4);
  }
}
