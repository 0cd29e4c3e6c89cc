#version 450
// Operators along the middle axis of [outer, length, inner]. A team of threads takes each line.
#include "common.glsl"

layout(local_size_x = 64) in;
layout(constant_id = 1) const int KIND = 0;
layout(constant_id = 2) const int TEAM = 1; // 1 or 64.
// In the order of LINES in support.py.
const int SUM = 0, MEAN = 1, MAXIMUM = 2, MINIMUM = 3, SOFTMAX = 4, LAYER_NORM = 5;

layout(push_constant) uniform Parameters {
  float epsilon;
  int count, line_length, inner, variant;
};
// For a layer norm, `variant` says whether it has a gain and a bias. For a softmax it is
// `zero_rows` of masked_attention.
const int MASKED_ROWS = 1, NAN_ROWS = 2;

shared float partial[64];

float combine(int kind, float a, float b) {
  return kind == MAXIMUM ? max(a, b) : kind == MINIMUM ? min(a, b) : a + b;
}

float across_team(int kind, float value) {
  if (TEAM == 1) return value;
  uint member = gl_LocalInvocationID.x;
  barrier(); // Everyone has read the last result.
  partial[member] = value;
  barrier();
  if (member < 8) {
    for (uint other = member + 8; other < 64; other += 8) value = combine(kind, value, partial[other]);
    partial[member] = value;
  }
  barrier();
  value = partial[0];
  for (uint other = 1; other < 8; other++) value = combine(kind, value, partial[other]);
  return value;
}

void main() {
  int member = int(gl_LocalInvocationID.x), line = TEAM == 1 ? group_number() * 64 + member : group_number();
  if (line >= count) return;
  int origin = line / inner * line_length * inner + line % inner, start = TEAM == 1 ? 0 : member;
#define EACH for (int i = start, at = origin + start * inner; i < line_length; i += TEAM, at += TEAM * inner)

  const int opening = KIND == SOFTMAX ? MAXIMUM : KIND;
  float total = opening == MAXIMUM || opening == MINIMUM ? first[origin] : 0;
  EACH total = combine(opening, total, first[at]);
  total = across_team(opening, total);
  if (KIND == MEAN || KIND == LAYER_NORM) total /= line_length;

  if (KIND == SOFTMAX) {
    float sum = 0;
    // `max` may drop a NaN, so a negative sum marks a line that holds one.
    EACH sum += isnan(first[at]) ? -2.0 * line_length : isinf(total) ? 0 : exp(max(first[at] - total, -200));
    sum = across_team(SUM, sum);
    bool is_masked = sum == 0 && total < 0;
    bool is_zeroed = variant == NAN_ROWS || (variant == MASKED_ROWS && is_masked);
    float scale = 1 / sum, undefined = uintBitsToFloat(is_zeroed ? 0u : 0x7fc00000u);
    EACH result[at] = sum > 0 ? exp(max(first[at] - total, -200)) * scale : undefined;
  } else if (KIND == LAYER_NORM) {
    float squares = 0;
    EACH squares += (first[at] - total) * (first[at] - total);
    float scale = inversesqrt(across_team(SUM, squares) / line_length + epsilon);
    EACH {
      float x = (first[at] - total) * scale;
      result[at] = variant != 0 ? x * second[i] + third[i] : x;
    }
  } else if (start == 0) {
    result[line] = total;
  }
}
