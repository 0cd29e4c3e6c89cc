/* Loads and runs damaged bundles whose checksums have been made right again.
 *
 *   fuzz_bundle ROUNDS BUNDLE...   Seeded: ROUNDS changes to each bundle's index.
 *
 * For libFuzzer, build libhotshoe_static.a with Clang and -fsanitize=address,fuzzer-no-link, and
 * this file with -DLIBFUZZER -fsanitize=address,fuzzer. Any small bundles will do as its corpus.
 *
 * FUZZ_PLUGIN and FUZZ_BACKEND give a plugin's library, and the backend to run on. */
#include <stdlib.h>

#include "../../core/native/bundle/checksum.c"

enum { HEADER_WORDS = 5, LARGEST_TENSOR = 1 << 20 };

static long loaded, ran;

/* Each tensor is an allocation of just its size, so that the sanitizer sees any step outside it. */
static void run_case(HsModel *model, const HsMethod *method, const HsTensor *stated) {
  uint32_t count = method->input_count + method->output_count;
  HsTensor *tensors = calloc(count + 1, sizeof *tensors);
  bool is_small = true;
  for (uint32_t i = 0; i < count && (is_small = size_of(&stated[i]) <= LARGEST_TENSOR); i++) {
    tensors[i] = stated[i];
    tensors[i].data = calloc(size_of(&stated[i]) + (getenv("FUZZ_PLUGIN") ? HS_PADDING : 0), 1);
    if (stated[i].data) memcpy(tensors[i].data, stated[i].data, size_of(&stated[i]));
  }
  HsError error;
  if (is_small)
    ran += hotshoe_run(model, method, tensors, tensors + method->input_count, &error) == HS_OK;
  for (uint32_t i = 0; i < count; i++) free(tensors[i].data);
  free(tensors);
}

/* `words` is aligned, so it is used in place. */
static HsStatus try_bundle(uint64_t *words, size_t count, bool may_run) {
  words[3] = count * 8;
  words[2] = hs_checksum(words + 3, count - 3);
  HsLoadArgs args = {.struct_size = sizeof args, .threads = 1, .backend = getenv("FUZZ_BACKEND")};
  HsModel *model;
  HsError error = {.struct_size = sizeof error};
  HsStatus status = hotshoe_load_bytes(words, count * 8, &args, &model, &error);
  if (status != HS_OK && !error.message[0]) abort();
  loaded += status == HS_OK;
  const HsMethod *method;
  for (uint32_t i = 0; may_run && (method = hotshoe_method(model, i)); i++) {
    for (uint32_t j = 0; j < method->case_count; j++) run_case(model, method, method->cases[j]);
  }
  hotshoe_close(model);
  return status;
}

static uint64_t *aligned_copy(const void *bytes, size_t count) {
  void *words;
  if (posix_memalign(&words, HS_ALIGNMENT, count * 8) != 0) abort();
  return memcpy(words, bytes, count * 8);
}

static uint64_t random_state;

static uint64_t below(uint64_t limit) {
  random_state = random_state * 6364136223846793005 + 1442695040888963407;
  return (random_state >> 33) % limit;
}

static uint64_t near(uint64_t word) {
  const uint64_t others[] = {0,        1,     word + 1,  word - 1, word * 2,
                             word / 2, -word, word + 64, word - 64};
  return below(4) ? others[below(HS_COUNT(others))] : below(40);
}

static uint64_t extreme(void) { return (UINT64_C(1) << (16 + below(48))) - below(3); }

/* Mostly of numbers, not of names. */
static size_t pick(const uint64_t *words, size_t end) {
  size_t place = 0;
  for (int tries = 0; tries < 8 && (!place || words[place] >> 32); tries++)
    place = HEADER_WORDS - 1 + below(end - HEADER_WORDS + 1);
  return place;
}

/* Returns false if the result may be sound, and yet too large to run. */
static bool damage(uint64_t *words, size_t end) {
  size_t place = pick(words, end);
  uint64_t old = words[place], kind = below(6);
  if (kind == 0) words[place] = extreme();
  if (kind == 1) words[place] = words[pick(words, end)];
  if (kind == 2 || kind == 3) words[place] = near(old);
  if (kind < 4) return true;
  /* One size changed in all, or nearly all, of its places gets past the first checks. */
  bool is_modest = below(4) && old < 4096;
  uint64_t new = is_modest ? near(old) : extreme();
  for (size_t i = HEADER_WORDS; i < end; i++) {
    if (words[i] == old && (kind == 4 || below(8))) words[i] = new;
  }
  return is_modest;
}

static void open_plugin(void) {
  HsError error;
  if (!getenv("FUZZ_PLUGIN") || hotshoe_open_plugin(getenv("FUZZ_PLUGIN"), &error) == HS_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

#ifdef LIBFUZZER
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  random_state = seed;
  uint64_t *words = (uint64_t *)data;
  if (size / 8 <= HEADER_WORDS || words[4] / 8 > size / 8 - HEADER_WORDS || !below(4))
    return LLVMFuzzerMutate(data, size, most);
  damage(words, HEADER_WORDS + words[4] / 8);
  return size;
}

int LLVMFuzzerInitialize(void) {
  open_plugin();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size / 8 < HEADER_WORDS) return 0;
  uint64_t *words = aligned_copy(data, size / 8);
  try_bundle(words, size / 8, true);
  free(words);
  return 0;
}
#else
static void fuzz(const char *path, long rounds) {
  static uint64_t original[1 << 18];
  FILE *file = fopen(path, "rb");
  size_t count = file ? fread(original, 8, HS_COUNT(original), file) : 0;
  if (count < HEADER_WORDS || fclose(file) != 0) abort();
  uint64_t *words = aligned_copy(original, count);
  size_t end = HEADER_WORDS + original[4] / 8;
  if (try_bundle(words, count, true) != HS_OK) abort();
  fprintf(stderr, "%s\n", path);
  for (long round = 0; round < rounds; round++) {
    random_state = (uint64_t)round * 0x9E3779B97F4A7C15;
    memcpy(words, original, end * 8);
    bool may_run = damage(words, end);
    while (!below(3)) may_run &= damage(words, end);
    try_bundle(words, count, may_run);
  }
  free(words);
}

int main(int count, char **arguments) {
  open_plugin();
  for (int i = 2; i < count; i++) fuzz(arguments[i], atol(arguments[1]));
  printf("%ld loaded, %ld ran\n", loaded, ran);
  return 0;
}
#endif
