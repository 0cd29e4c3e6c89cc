#version 450
// For GPUs: a group stages 16 rows of depth in shared memory, for a tile of 64 by 64.
// Each thread keeps 8 rows by 4 columns in registers.
#include "product.glsl"

layout(local_size_x = 128) in;

shared vec4 left_tile[64][4 + 1]; // The extra column spreads rows over the banks.
shared vec4 right_tile[16][16];

void main() {
  ivec3 origin = tile_origin(64, 64);
  int batch = origin.z, thread = int(gl_LocalInvocationID.x);
  if (batch >= batch_count) return;
  int across = thread % 16, down = thread / 16, column = origin.x + across * 4;
  // Neighbouring threads load neighbouring addresses.
  int part = thread % 4, loaded_row = thread / 4;
  ivec3 loaded[2] = {locate(origin.y + loaded_row), locate(origin.y + loaded_row + 32)};

  vec4 sums[8], bias = bias_four(batch, column);
  [[unroll]] for (int i = 0; i < 8; i++) sums[i] = bias;
  for (int tap = 0; tap < window.x * window.y; tap++) {
    int starts[2] = {left_start(batch, loaded[0], tap), left_start(batch, loaded[1], tap)};
    for (int k = 0; k < depth; k += 16) {
      [[unroll]] for (int i = 0; i < 2; i++) {
        int left_k = k + part * 4, right_k = k + down + i * 8;
        left_tile[loaded_row + i * 32][part] = left_k < depth ? left_four(starts[i], left_k) : vec4(0);
        right_tile[down + i * 8][across] = right_k < depth ? right_four(batch, tap * depth + right_k, column) : vec4(0);
      }
      barrier();
      for (int j = 0; j < 4 && k + j * 4 < depth; j++) {
        mat4 right = mat4(right_tile[j * 4][across], right_tile[j * 4 + 1][across],
                          right_tile[j * 4 + 2][across], right_tile[j * 4 + 3][across]);
        [[unroll]] for (int i = 0; i < 8; i++) sums[i] += right * left_tile[down + i * 8][j];
      }
      barrier();
    }
  }
  [[unroll]] for (int i = 0; i < 8; i++) store_four(batch, origin.y + down + i * 8, column, sums[i]);
}
