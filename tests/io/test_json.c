#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/sizes.h"
#include "io/json.h"
#include "support/check.h"

static JsonValue *parse(const char *text) {
    convoy_error err;
    JsonValue *root;
    ASSERT_OK(cvy_json_parse(text, strlen(text), &root, &err));
    return root;
}

static char *finish(JsonWriter *writer) {
    convoy_error err;
    char *text;
    ASSERT_OK(cvy_json_finish(writer, &text, &err));
    return text;
}

static void reads_every_kind(void **state) {
    (void)state;
    JsonValue *root =
        parse("\xef\xbb\xbf {\"a\": [true, null, {}],\r\n \"big\": 9007199254740993, \"x\": -1.5e2,"
              " \"s\": \"\\u00e9\\ud83d\\ude00\\t\\\"\", \"huge\": 9223372036854775808}  ");
    const JsonValue *list = cvy_json_get(root, "a");
    assert_int_equal(list->count, 3);
    assert_true(list->items[0].boolean);
    assert_int_equal(list->items[1].kind, JSON_NULL);
    assert_int_equal(cvy_json_get_integer(root, "big", 0), 9007199254740993);
    assert_int_equal(cvy_json_get_integer(root, "huge", 7), 7);
    assert_int_equal(cvy_json_get_integer(root, "x", 7), 7);
    assert_true(cvy_json_get_number(root, "x", 0) == -150);
    assert_string_equal(cvy_json_get_string(root, "s", ""), "\xc3\xa9\xf0\x9f\x98\x80\t\"");
    assert_null(cvy_json_get(list, "a"));
    cvy_json_destroy(root);
}

static void refuses_malformed_text(void **state) {
    (void)state;
    static const char *const texts[] = {"",          "{",           "[1,]",        "{\"a\"}", "{a:1}",
                                        "01",        "1.",          "1e",          "-",       "nul",
                                        "NaN",       "1e999",       "\"a",         "\"\\",    "\"\\x\"",
                                        "\"\\u12\"", "\"\\u0000\"", "\"\\ud800\"", "\"\n\"",  "[] []"};
    for (int i = 0; i < CVY_COUNT_OF(texts); i++) {
        convoy_error err;
        JsonValue *root;
        ASSERT_FAILS(cvy_json_parse(texts[i], strlen(texts[i]), &root, &err), CONVOY_ERROR_INPUT, "at byte");
        assert_null(root);
    }
}

static void limits_nesting(void **state) {
    (void)state;
    char text[2 * JSON_MAX_DEPTH + 3] = "";
    memset(text, '[', JSON_MAX_DEPTH + 1);
    memset(text + JSON_MAX_DEPTH + 1, ']', JSON_MAX_DEPTH + 1);
    convoy_error err;
    JsonValue *root;
    ASSERT_FAILS(cvy_json_parse(text, strlen(text), &root, &err), CONVOY_ERROR_INPUT, "nested");
    ASSERT_OK(cvy_json_parse(text + 1, strlen(text) - 2, &root, &err));
    cvy_json_destroy(root);
}

static void writes_known_text(void **state) {
    (void)state;
    JsonWriter writer = {0};
    cvy_json_begin_object(&writer, NULL);
    cvy_json_begin_array(&writer, "a\"");
    cvy_json_put_number(&writer, NULL, 0.1);
    cvy_json_put_number(&writer, NULL, NAN);
    cvy_json_put_string(&writer, NULL, "\xc3\xa9\xe9\x01");
    cvy_json_put_unicode(&writer, NULL, "\xe9");
    cvy_json_end_array(&writer);
    cvy_json_put_bool(&writer, "b", false);
    cvy_json_end_object(&writer);
    char *text = finish(&writer);
    assert_string_equal(text, "{\"a\\\"\":[0.1,null,\"\xc3\xa9\\udce9\\u0001\",\"\\ufffd\"],\"b\":false}");
    free(text);
}

static void any_bytes_and_numbers_come_back(void **state) {
    (void)state;
    Random random = {1};
    for (int trial = 0; trial < 2000; trial++) {
        char bytes[13] = "";
        for (int i = 0; i < 12; i++)
            bytes[i] = (char)(1 + cvy_random_below(&random, 255));
        double number = ldexp(cvy_random_normal(&random), (int)cvy_random_below(&random, 400) - 200);
        JsonWriter writer = {.indent = trial % 2};
        cvy_json_begin_object(&writer, NULL);
        cvy_json_put_string(&writer, "bytes", bytes);
        cvy_json_put_number(&writer, bytes, number);
        cvy_json_end_object(&writer);
        char *text = finish(&writer);
        JsonValue *root = parse(text);
        assert_string_equal(cvy_json_get_string(root, "bytes", ""), bytes);
        assert_true(cvy_json_get_number(root, bytes, 0) == number);
        cvy_json_destroy(root);
        free(text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(reads_every_kind),
                                       cmocka_unit_test(refuses_malformed_text),
                                       cmocka_unit_test(limits_nesting), cmocka_unit_test(writes_known_text),
                                       cmocka_unit_test(any_bytes_and_numbers_come_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
