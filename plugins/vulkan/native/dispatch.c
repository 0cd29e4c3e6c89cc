/* A blob may come from a damaged bundle, and shaders check nothing, so this works out how far each
 * would reach. It counts in doubles, which are exact for any size that could pass. */
#include "dispatch.h"

enum { RESULT, FIRST, SECOND, THIRD };
enum { MOST_AXES = 6, MOST_TAPS = 1 << 16 };

typedef struct Shader {
  const int32_t *choices;
  const int64_t *extents;
  double floats[BINDINGS]; /* The number of floats that each binding holds. */
} Shader;

/* Each struct here is laid out as the push constants in shaders/. */
typedef struct Geometry {
  int32_t image[2], result_image[2], window[2], strides[2], dilations[2], pads[2];
} Geometry;

typedef union Pushed {
  struct {
    float activation[2];
    int32_t count, starts[2], shape[MOST_AXES], strides[3][MOST_AXES];
  } map;
  struct {
    float activation[2];
    int32_t count, channels;
    Geometry geometry;
  } window;
  struct {
    float epsilon;
    int32_t count, length, inner, variant;
  } lines;
  struct Product {
    float activation[2];
    int32_t rows, columns, depth, batch_count;
    int32_t left_stride, result_stride, result_start, left_batch, right_batch, result_batch;
    int32_t right_depth_stride, right_column_stride;
    Geometry geometry;
  } product;
} Pushed;

_Static_assert(sizeof(Pushed) <= PUSHED_WORDS * 4, "a dispatch holds any shader's constants");

static bool is_below(int32_t choice, int32_t limit) { return choice >= 0 && choice < limit; }

static bool covers(const Shader *shader, int64_t x, int64_t y, int64_t z) {
  return x > 0 && y > 0 && z > 0 && shader->extents[0] == x && shader->extents[1] == y &&
         shader->extents[2] == z;
}

static double area(const int32_t sides[2]) { return (double)sides[0] * sides[1]; }

static bool is_sound(const Geometry *g) {
  for (int axis = 0; axis < 2; axis++) {
    if (g->image[axis] < 1 || g->result_image[axis] < 1 || g->window[axis] < 1 ||
        g->strides[axis] < 1 || g->dilations[axis] < 1 || g->pads[axis] < 0)
      return false;
  }
  return area(g->window) <= MOST_TAPS;
}

/* Counts the input pixels for this many result pixels. A partial image gives a huge count. */
static double input_pixels(const Geometry *g, int32_t result_pixels) {
  int64_t each = (int64_t)g->result_image[0] * g->result_image[1];
  return result_pixels % each ? 0x1p62 : (double)(result_pixels / each) * area(g->image);
}

static bool map(const Shader *shader, const Pushed *pushed) {
  enum { SELECT = 7 };
  int32_t operation = shader->choices[1], rank = shader->choices[2], is_wide = shader->choices[3];
  const int32_t *shape = pushed->map.shape;
  if (rank < 1 || rank > MOST_AXES || !is_below(is_wide, 2) || (is_wide && shape[0] % 4))
    return false;
  for (int view = RESULT; view <= (operation ? SECOND : FIRST); view++) {
    const int32_t *strides = pushed->map.strides[view];
    double count = 1, lowest = view == SECOND ? 0 : pushed->map.starts[view], highest = lowest;
    for (int axis = 0; axis < rank; axis++) {
      if (shape[axis] < 1) return false;
      count *= shape[axis];
      *(strides[axis] < 0 ? &lowest : &highest) += (shape[axis] - 1.0) * strides[axis];
    }
    if (is_wide && strides[0] != 1 && (strides[0] || view == RESULT)) return false;
    if (count != pushed->map.count * (is_wide ? 4.0 : 1.0) || count > shader->floats[RESULT])
      return false;
    double per_float = view == SECOND && operation == SELECT ? 4 : 1; /* A boolean is a byte. */
    if (lowest < 0 || highest >= shader->floats[view] * per_float) return false;
  }
  return covers(shader, pushed->map.count, 1, 1);
}

static bool window(const Shader *shader, const Pushed *pushed) {
  const Geometry *g = &pushed->window.geometry;
  int32_t kind = shader->choices[1], count = pushed->window.count, each = pushed->window.channels;
  if (!is_below(kind, 3) || !is_below(shader->choices[2], 2) || !is_sound(g) || each < 1)
    return false;
  double width = shader->choices[2] ? 4 : 1, channels = each * width;
  return covers(shader, count, 1, 1) && count % each == 0 &&
         count * width <= shader->floats[RESULT] &&
         input_pixels(g, count / each) * channels <= shader->floats[FIRST] &&
         (kind || (area(g->window) + 1) * channels <= shader->floats[SECOND]);
}

static bool lines(const Shader *shader, const Pushed *pushed) {
  enum { SOFTMAX = 4, LAYER_NORM };
  int32_t kind = shader->choices[1], team = shader->choices[2];
  int32_t count = pushed->lines.count, length = pushed->lines.length;
  double all = (double)count * length,
         affine = kind == LAYER_NORM && pushed->lines.variant ? length : 0;
  return is_below(kind, LAYER_NORM + 1) && (team == 1 || team == 64) && length > 0 &&
         covers(shader, (int64_t)count * team, 1, 1) && pushed->lines.inner > 0 &&
         count % pushed->lines.inner == 0 && all <= shader->floats[FIRST] &&
         (kind < SOFTMAX ? count : all) <= shader->floats[RESULT] &&
         affine <= shader->floats[SECOND] && affine <= shader->floats[THIRD];
}

/* One past the last element of a batch of matrices whose rows have this length. */
static double end_of(const struct Product *p, int32_t batch_stride, double rows, int32_t row_stride,
                     double length) {
  if (batch_stride < 0 || row_stride < 0) return 0x1p62;
  return (p->batch_count - 1.0) * batch_stride + (rows - 1) * row_stride + length;
}

static bool right_fits(const Shader *shader, const struct Product *p) {
  enum { PACKED, PACKED_HALVES, STRIDED };
  int32_t right = shader->choices[2], stride = p->right_depth_stride;
  double rows = area(p->geometry.window) * p->depth;
  if (right == STRIDED) {
    double length = (p->columns - 1.0) * p->right_column_stride + 1;
    return length > 0 && end_of(p, p->right_batch, rows, stride, length) <= shader->floats[SECOND];
  }
  return (right == PACKED || right == PACKED_HALVES) && stride >= 4 &&
         end_of(p, p->right_batch, rows + 1, stride, stride) <=
             shader->floats[SECOND] * (right == PACKED ? 1 : 2);
}

static bool product(const Shader *shader, const Pushed *pushed) {
  const struct Product *p = &pushed->product;
  int32_t left = shader->choices[1], wide_left = shader->choices[3],
          wide_result = shader->choices[4];
  if (!is_below(left, 3) || !is_below(wide_left, 2) || !is_below(wide_result, 2) ||
      !is_sound(&p->geometry) || !covers(shader, p->columns, p->rows, p->batch_count) ||
      p->depth < 1 || p->result_start < 0 || (wide_left && p->depth % 4) ||
      (wide_result && p->columns % 4))
    return false;
  double left_rows = left ? input_pixels(&p->geometry, p->rows) : p->rows;
  return left_rows <= shader->floats[FIRST] &&
         end_of(p, p->left_batch, left_rows, p->left_stride, p->depth) <= shader->floats[FIRST] &&
         (double)p->batch_count * p->rows * p->columns <= shader->floats[RESULT] &&
         p->result_start + end_of(p, p->result_batch, p->rows, p->result_stride, p->columns) <=
             shader->floats[RESULT] &&
         right_fits(shader, p);
}

bool stays_in_bounds(const Dispatch *dispatch, const HsTensor *weights) {
  /* In the order of `Kernel` in program.py. */
  static bool (*const rules[])(const Shader *, const Pushed *) = {map, window, lines, product};
  Shader shader = {dispatch->specializations, dispatch->extents, {0}};
  for (int i = 0; i < BINDINGS; i++) {
    Binding binding = dispatch->bindings[i];
    int64_t size = binding.weight < 0 ? binding.size : hs_byte_count(&weights[binding.weight]);
    shader.floats[i] = (double)(size / 4);
  }
  Pushed pushed;
  memcpy(&pushed, dispatch->pushed, sizeof pushed);
  return (uint64_t)dispatch->kernel < HS_COUNT(rules) && dispatch->bindings[RESULT].weight < 0 &&
         rules[dispatch->kernel](&shader, &pushed);
}
