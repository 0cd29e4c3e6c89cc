#version 450
// For devices whose shared memory is no faster than their cache. All the threads of a group take
// the same columns, so that a weight is loaded once for them all, and each takes rows of its own.
#include "product.glsl"

// pipelines.c has the size of the tile that these give.
const int THREADS = 8, ROWS = 8, FOURS = 8;

layout(local_size_x = THREADS) in;

void main() {
  ivec3 origin = tile_origin(4 * FOURS, THREADS * ROWS);
  int batch = origin.z, row = origin.y + int(gl_LocalInvocationID.x);
  if (batch >= batch_count) return;

  ivec3 places[ROWS];
  vec4 sums[ROWS][FOURS];
  [[unroll]] for (int i = 0; i < ROWS; i++) places[i] = locate(row + i * THREADS);
  [[unroll]] for (int j = 0; j < FOURS; j++) {
    vec4 bias = bias_four(batch, origin.x + j * 4);
    [[unroll]] for (int i = 0; i < ROWS; i++) sums[i][j] = bias;
  }
  for (int tap = 0; tap < window.x * window.y; tap++) {
    int starts[ROWS];
    [[unroll]] for (int i = 0; i < ROWS; i++) starts[i] = left_start(batch, places[i], tap);
    for (int k = 0; k < depth; k += 4) {
      vec4 left[ROWS];
      [[unroll]] for (int i = 0; i < ROWS; i++) left[i] = left_four(starts[i], k);
      [[unroll]] for (int j = 0; j < FOURS; j++) {
        mat4 right;
        [[unroll]] for (int m = 0; m < 4; m++) {
          bool inside = WIDE_LEFT || k + m < depth;
          right[m] = inside ? right_four(batch, tap * depth + k + m, origin.x + j * 4) : vec4(0);
        }
        [[unroll]] for (int i = 0; i < ROWS; i++) {
          [[unroll]] for (int m = 0; m < 4; m++) sums[i][j] = fma(right[m], vec4(left[i][m]), sums[i][j]);
        }
      }
    }
  }
  [[unroll]] for (int i = 0; i < ROWS; i++) {
    [[unroll]] for (int j = 0; j < FOURS; j++) store_four(batch, row + i * THREADS, origin.x + j * 4, sums[i][j]);
  }
}
