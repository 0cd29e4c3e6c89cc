// The operands of a matrix product or a convolution, for both ways of tiling it.
//
// The left operand has a row for each result pixel, and for each tap of the window `depth` channels.
// The right one is packed weights, [taps * depth + 1][columns rounded up to 4] with the biases last,
// or else any matrix given by its strides.
#include "common.glsl"

layout(constant_id = 1) const int LEFT = 0;
layout(constant_id = 2) const int RIGHT = 0;
layout(constant_id = 3) const bool WIDE_LEFT = false;
layout(constant_id = 4) const bool WIDE_RESULT = false;
const int MATRIX = 0, IMAGES = 1, SPREAD_IMAGES = 2;
const int PACKED = 0, PACKED_HALVES = 1, STRIDED = 2;

layout(push_constant) uniform Parameters {
  float p, q;
  int rows, columns, depth, batch_count;
  int left_stride, result_stride, result_start;
  int left_batch, right_batch, result_batch;
  int right_depth_stride, right_column_stride;
  ivec2 image, result_image, window, strides, dilations, pads;
};

// The image's first pixel, and the window's corner.
ivec3 locate(int row) {
  row = min(row, rows - 1);
  if (LEFT == MATRIX) return ivec3(row, 0, 0);
  int line = row / result_image.y, batch = line / result_image.x;
  ivec2 place = ivec2(line - batch * result_image.x, row - line * result_image.y);
  return ivec3(batch * image.x * image.y, LEFT == IMAGES ? place * strides - pads : place + pads);
}

// Where a tap's channels start, or -1 in the padding.
int left_start(int batch, ivec3 row, int tap) {
  if (LEFT == MATRIX) return batch * left_batch + row.x * left_stride;
  ivec2 offset = ivec2(tap / window.y, tap % window.y) * dilations;
  ivec2 at = LEFT == IMAGES ? row.yz + offset : (row.yz - offset) / strides;
  bool inside = all(lessThan(uvec2(at), uvec2(image))) && (LEFT == IMAGES || at * strides == row.yz - offset);
  return inside ? batch * left_batch + (row.x + at.x * image.y + at.y) * left_stride : -1;
}

// Channels k to k + 3, with zeros past the end.
vec4 left_four(int start, int k) {
  vec4 x = vec4(0);
  if (WIDE_LEFT) {
    x = first4[(max(start, 0) + k) >> 2];
  } else {
    [[unroll]] for (int i = 0; i < 4; i++) {
      if (k + i < depth) x[i] = first[max(start, 0) + k + i];
    }
  }
  return LEFT != MATRIX && start < 0 ? vec4(0) : x;
}

// Four columns of row k. Columns past the end repeat earlier ones, and are never stored.
vec4 right_four(int batch, int k, int column) {
  int start = batch * right_batch + k * right_depth_stride;
  if (RIGHT == STRIDED) {
    ivec4 at = start + min(column + ivec4(0, 1, 2, 3), columns - 1) * right_column_stride;
    return vec4(second[at.x], second[at.y], second[at.z], second[at.w]);
  }
  int at = (start + min(column, right_depth_stride - 4)) >> 2;
  if (RIGHT == PACKED) return second4[at];
  uvec2 halves = second_halves[at];
  return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
}

vec4 bias_four(int batch, int column) {
  return RIGHT == STRIDED ? vec4(0) : right_four(batch, window.x * window.y * depth, column);
}

void store_four(int batch, int row, int column, vec4 sums) {
  if (row >= rows || column >= columns) return;
  int at = result_start + batch * result_batch + row * result_stride + column;
  sums = activate(sums, p, q);
  if (WIDE_RESULT) {
    result4[at >> 2] = sums;
    return;
  }
  [[unroll]] for (int i = 0; i < 4; i++) {
    if (column + i < columns) result[at + i] = sums[i];
  }
}

// The first column, the first row and the product of this group's tile.
ivec3 tile_origin(int tile_columns, int tile_rows) {
  int across = (columns + tile_columns - 1) / tile_columns, down = (rows + tile_rows - 1) / tile_rows;
  int tile = group_number();
  return ivec3(tile % across * tile_columns, tile / across % down * tile_rows, tile / across / down);
}
