#version 450
// Elementwise operators and every kind of copy: each operand has a stride along each axis.
#include "common.glsl"

layout(local_size_x = 128) in;
layout(constant_id = 1) const int OPERATION = 0;
layout(constant_id = 2) const int RANK = 1;
layout(constant_id = 3) const bool WIDE = false; // A thread takes 4 elements of the innermost axis.

// OPERATION counts from 1 in the order of MAP_OPERATIONS in kernels.py.
const int SELECT = 7;

// The innermost axis comes first.
layout(push_constant) uniform Parameters {
  float p, q;
  int count, result_start, first_start;
  int shape[6], result_strides[6], first_strides[6], second_strides[6];
};

void main() {
  int rest = group_number() * 128 + int(gl_LocalInvocationID.x);
  if (rest >= count) return;
  if (WIDE) rest *= 4;
  ivec3 at = ivec3(result_start, first_start, 0);
  [[unroll]] for (int axis = 0; axis < RANK; axis++) {
    int outer = axis == RANK - 1 ? 0 : int(uint(rest) / uint(shape[axis]));
    at += (rest - outer * shape[axis]) * ivec3(result_strides[axis], first_strides[axis], second_strides[axis]);
    rest = outer;
  }

  vec4 a = WIDE && first_strides[0] != 0 ? first4[at.y >> 2] : vec4(first[at.y]);
  if (OPERATION == SELECT) {
    // The second operand holds booleans, one in each byte. Where one is false, the result is p.
    bvec4 keep = bvec4(unpackUnorm4x8(second_words[at.z >> 2]));
    a = mix(vec4(p), a, WIDE && second_strides[0] != 0 ? keep : bvec4(keep[at.z & 3]));
  } else if (OPERATION != 0) {
    vec4 b = WIDE && second_strides[0] != 0 ? second4[at.z >> 2] : vec4(second[at.z]);
    switch (OPERATION) {
    case 1: a += b; break;
    case 2: a -= b; break;
    case 3: a *= b; break;
    case 4: a /= b; break;
    case 5: a = max(a, b); break;
    case 6: a = min(a, b); break;
    }
  }
  a = activate(a, p, q);
  if (WIDE) {
    result4[at.x >> 2] = a;
  } else {
    result[at.x] = a.x;
  }
}
