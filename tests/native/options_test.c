/* hotshoe/options.h, as an application uses it: with no library and no heap. */
#include <assert.h>

#include "hotshoe/options.h"

static HsOptions options;
static HsError error;

static void keeps_each_type_apart(void) {
  bool flag = false;
  int64_t number = 0;
  const char *text = NULL;
  assert(hs_options_set_bool(&options, "flag", true, &error) == HS_OK);
  assert(hs_options_set_int(&options, "number", INT64_MIN, &error) == HS_OK);
  assert(hs_options_get_bool(&options, "flag", &flag, &error) == HS_OK && flag);
  assert(hs_options_get_int(&options, "number", &number, &error) == HS_OK && number == INT64_MIN);
  assert(hs_options_get_int(&options, "flag", &number, &error) == HS_WRONG_TYPE);
  assert(strcmp(error.message, "option 'flag' is a bool, not an int") == 0);
  assert(hs_options_get_string(&options, "absent", &text, NULL) == HS_NOT_FOUND);
}

static void replaces_a_key_and_owns_its_strings(void) {
  char key[] = "key", value[] = "value";
  const char *text = NULL;
  assert(hs_options_set_int(&options, key, 1, &error) == HS_OK);
  assert(hs_options_set_string(&options, key, value, &error) == HS_OK && options.count == 1);
  key[0] = value[0] = 'X';
  HsOptions copy = options;
  hs_options_init(&options);
  assert(hs_options_get_string(&copy, "key", &text, &error) == HS_OK && strcmp(text, "value") == 0);
}

static void never_truncates(void) {
  char text[1025] = {0};
  const char *kept = NULL;
  memset(text, 'a', 1024);
  assert(hs_options_set_string(&options, "key", text + 1, &error) == HS_OK);
  assert(hs_options_set_string(&options, "key", text, &error) == HS_OVER_LIMIT);
  assert(hs_options_get_string(&options, "key", &kept, &error) == HS_OK && strlen(kept) == 1023);
  assert(hs_options_set_int(&options, text + 1024 - 63, 0, &error) == HS_OK);
  assert(hs_options_set_int(&options, text + 1024 - 64, 0, &error) == HS_OVER_LIMIT);
  assert(hs_options_set_int(&options, "", 0, &error) == HS_INVALID_ARGUMENT);
  assert(hs_options_set_string(&options, "key", NULL, &error) == HS_INVALID_ARGUMENT);
}

static void refuses_one_too_many(void) {
  for (int i = 0; i < HS_OPTIONS_CAPACITY; i++) {
    assert(hs_options_set_int(&options, (char[]){(char)('A' + i), 0}, i, &error) == HS_OK);
  }
  assert(hs_options_set_int(&options, "more", 0, &error) == HS_OVER_LIMIT);
  assert(hs_options_set_int(&options, "A", 7, &error) == HS_OK &&
         options.count == HS_OPTIONS_CAPACITY);
}

int main(void) {
  void (*const tests[])(void) = {keeps_each_type_apart, replaces_a_key_and_owns_its_strings,
                                 never_truncates, refuses_one_too_many};
  for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
    hs_options_init(&options);
    tests[i]();
  }
  puts("ok");
  return 0;
}
