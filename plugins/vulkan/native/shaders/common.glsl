// What every kernel shares. All of them keep to the limits that Vulkan guarantees: 4 buffers,
// 128 threads in a group, 16 KiB of shared memory and 128 bytes of push constants.
#extension GL_EXT_control_flow_attributes : require

layout(constant_id = 0) const int ACTIVATION = 0;

// Each buffer has two views. The wide one needs an index that is a multiple of 4.
layout(binding = 0) writeonly buffer Result { float result[]; };
layout(binding = 0) writeonly buffer WideResult { vec4 result4[]; };
layout(binding = 1) readonly buffer First { float first[]; };
layout(binding = 1) readonly buffer WideFirst { vec4 first4[]; };
layout(binding = 2) readonly buffer Second { float second[]; };
layout(binding = 2) readonly buffer WideSecond { vec4 second4[]; };
layout(binding = 2) readonly buffer HalfSecond { uvec2 second_halves[]; };
layout(binding = 2) readonly buffer ByteSecond { uint second_words[]; };
layout(binding = 3) readonly buffer Third { float third[]; };

// Groups are numbered through two axes, since one holds only 65,535. There may be a few too many.
int group_number() { return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }

vec4 sigmoid(vec4 x) { return 1 / (1 + exp(-max(x, -87))); }

// Formula 7.1.26 of Abramowitz and Stegun.
vec4 erf(vec4 x) {
  vec4 size = min(abs(x), 6), t = 1 / (1 + 0.3275911 * size);
  vec4 fit = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  return sign(x) * (1 - t * fit * exp(-size * size));
}

// In the order of UNARY in support.py.
vec4 activate(vec4 x, float p, float q) {
  switch (ACTIVATION) {
  case 1: return clamp(x, p, q);
  case 2: return abs(x);
  case 3: return -x;
  case 4: return floor(x);
  case 5: return ceil(x);
  case 6: return roundEven(x);
  case 7: return sqrt(x);
  case 8: return exp(x);
  case 9: return log(x);
  case 10: return tanh(clamp(x, -15, 15)); // Some drivers overflow beyond that.
  case 11: return sigmoid(x);
  case 12: return erf(x);
  case 13: return 0.5 * x * (1 + erf(x * 0.70710678));
  case 14: return x * sigmoid(1.59576912 * x * (1 + 0.044715 * x * x));
  case 15: return x * clamp(x / 6 + 0.5, 0, 1);
  case 16: return mix(x, p * x, lessThan(x, vec4(0)));
  case 17: return mix(x, p * (exp(min(x, 0)) - 1), lessThan(x, vec4(0)));
  }
  return x;
}
