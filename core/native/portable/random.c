/* Random numbers from Philox4x32-10 (Salmon et al., 2011). Its counter is the number of a block in
 * the tensor and that of the draw, so the result depends neither on threads nor on vector width. */
#include "generators.h"
#include "vector_math.h"

/* A tile is WIDTH blocks of four words: first each block's first word, then each one's second. */
enum { WIDTH = 64, TILE = 4 * WIDTH };

typedef struct Draw {
  const Call *call;
  uint64_t key, number;
  void (*transform)(float *tile);
} Draw;

/* Gives multiples of 2^-24 from 0 up to, but without, 1. */
static void uniform_tile(const Draw *draw, uint64_t tile, float *restrict values) {
  uint32_t words[4][WIDTH];
  for (uint32_t i = 0; i < WIDTH; i++) {
    words[0][i] = (uint32_t)(tile * WIDTH) + i, words[1][i] = (uint32_t)(tile * WIDTH >> 32);
    words[2][i] = (uint32_t)draw->number, words[3][i] = (uint32_t)(draw->number >> 32);
  }
  uint32_t low_key = (uint32_t)draw->key, high_key = (uint32_t)(draw->key >> 32);
  for (int round = 0; round < 10; round++, low_key += 0x9e3779b9, high_key += 0xbb67ae85) {
    for (int i = 0; i < WIDTH; i++) {
      uint64_t first = UINT64_C(0xd2511f53) * words[0][i];
      uint64_t second = UINT64_C(0xcd9e8d57) * words[2][i];
      words[0][i] = (uint32_t)(second >> 32) ^ words[1][i] ^ low_key;
      words[1][i] = (uint32_t)second;
      words[2][i] = (uint32_t)(first >> 32) ^ words[3][i] ^ high_key;
      words[3][i] = (uint32_t)first;
    }
  }
  for (int word = 0; word < 4; word++) {
    for (int i = 0; i < WIDTH; i++)
      values[word * WIDTH + i] = (float)(int32_t)(words[word][i] >> 8) * 0x1p-24f;
  }
}

/* For a positive normal x = 2^n m with m near 1, log(m) is the series of 2 atanh((m-1) / (m+1)). */
ALWAYS_INLINE float log_of_normal(float x) {
  int32_t bits;
  memcpy(&bits, &x, sizeof bits);
  int32_t exponent = (bits - 0x3f3504f3) >> 23; /* The constant is the square root of 1/2. */
  float m = x * power_of_two(-exponent), s = (m - 1) / (m + 1), square = s * s;
  float series = 1.0f / 3 + square * (1.0f / 5 + square * (1.0f / 7 + square * (1.0f / 9)));
  return 2 * s * (1 + square * series) + (float)exponent * 0.693147181f;
}

/* This is the Box-Muller transform. The tile's first half gives radii, and its second angles. */
static void make_normal(float *tile) {
  for (int i = 0; i < TILE / 2; i++) {
    float radius = sqrtf(-2 * log_of_normal(1 - tile[i]));
    /* Taylor series give the sine and cosine of half the angle, which is within a right angle. */
    float half = 3.14159265f * (tile[TILE / 2 + i] - 0.5f), x = half * half;
    float sine = 1 - x * (1.0f / 42) * (1 - x * (1.0f / 72) * (1 - x * (1.0f / 110)));
    sine = half * (1 - x * (1.0f / 6) * (1 - x * (1.0f / 20) * sine));
    float cosine = 1 - x * (1.0f / 56) * (1 - x * (1.0f / 90) * (1 - x * (1.0f / 132)));
    cosine = 1 - x * 0.5f * (1 - x * (1.0f / 12) * (1 - x * (1.0f / 30) * cosine));
    tile[i] = radius * (cosine - sine) * (cosine + sine);
    tile[TILE / 2 + i] = radius * 2 * sine * cosine;
  }
}

static void draw_tiles(const void *context, int64_t first, int64_t end) {
  const Draw *draw = context;
  int64_t count = hs_element_count(&draw->call->output);
  for (int64_t tile = first; tile < end; tile++) {
    float values[TILE];
    uniform_tile(draw, (uint64_t)tile, values);
    if (draw->transform) draw->transform(values);
    memcpy((float *)draw->call->output.data + tile * TILE, values,
           (size_t)smaller(TILE, count - tile * TILE) * sizeof *values);
  }
}

static HsStatus draw_tensor(const Call *call, void (*transform)(float *tile)) {
  Draw draw = {call, call->generator->key, call->generator->draws++, transform};
  for_ranges(call, divide_up(hs_element_count(&call->output), TILE), 4 * TILE, draw_tiles, &draw);
  return HS_OK;
}

static HsStatus random_uniform(const Call *call) { return draw_tensor(call, NULL); }
static HsStatus random_normal(const Call *call) { return draw_tensor(call, make_normal); }

const Kernel PER_ISA(random_kernels)[] = {
    {"random_uniform", .run = random_uniform, .init = attach_generator},
    {"random_normal", .run = random_normal, .init = attach_generator},
    {0},
};
