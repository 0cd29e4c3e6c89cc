#version 450
// Depthwise convolution and pooling: a thread slides over one pixel's channel, or 4 of them.
#include "common.glsl"

layout(local_size_x = 128) in;
layout(constant_id = 1) const int KIND = 0;
layout(constant_id = 2) const bool WIDE = false;
const int CONVOLUTION = 0, MAXIMUM = 1, AVERAGE = 2;

layout(push_constant) uniform Parameters {
  float p, q;
  int count, channels; // Both count groups of the channels that one thread takes.
  ivec2 image, result_image, window, strides, dilations, pads;
};

vec4 pixel(int index) { return WIDE ? first4[index] : vec4(first[index]); }
// A row of weights for each position of the window, and then the biases.
vec4 weight(int index) { return WIDE ? second4[index] : vec4(second[index]); }

void main() {
  int index = group_number() * 128 + int(gl_LocalInvocationID.x);
  if (index >= count) return;
  int place = index / channels, channel = index - place * channels;
  int line = place / result_image.y, batch = line / result_image.x;
  ivec2 corner = ivec2(line - batch * result_image.x, place - line * result_image.y) * strides - pads;

  vec4 total = KIND == CONVOLUTION ? weight(window.x * window.y * channels + channel)
               : KIND == MAXIMUM   ? vec4(uintBitsToFloat(0xff800000u))
                                   : vec4(0);
  float seen = 0;
  for (int row = 0; row < window.x; row++) {
    for (int column = 0; column < window.y; column++) {
      ivec2 at = corner + ivec2(row, column) * dilations;
      if (any(greaterThanEqual(uvec2(at), uvec2(image)))) continue;
      vec4 x = pixel(((batch * image.x + at.x) * image.y + at.y) * channels + channel);
      if (KIND == CONVOLUTION) x *= weight((row * window.y + column) * channels + channel);
      total = KIND == MAXIMUM ? max(total, x) : total + x;
      seen++;
    }
  }
  total = activate(KIND == AVERAGE ? total / seen : total, p, q);
  if (WIDE) {
    result4[index] = total;
  } else {
    result[index] = total.x;
  }
}
