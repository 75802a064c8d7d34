#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "io/text.h"
#include "support/check.h"

#define BYTES(literal) literal, sizeof(literal) - 1

typedef struct {
    const char *data;
    int64_t size_bytes;
    const char *expected; /* fields joined by / and rows by # */
} Case;

static void check_cases(TextShape shape, const Case *cases, int count) {
    for (int i = 0; i < count; i++) {
        convoy_error err;
        TextTable table;
        ASSERT_OK(cvy_text_parse("sample", cases[i].data, cases[i].size_bytes, shape, &table, &err));
        char joined[200] = "", *end = joined;
        for (int64_t row = 0; row < table.rows.count; row++)
            for (int64_t field = 0; field < table.rows.items[row].field_count; field++)
                end = stpcpy(stpcpy(end, field ? "/" : row ? "#" : ""), table.rows.items[row].fields[field]);
        assert_string_equal(joined, cases[i].expected);
        cvy_text_release(&table);
    }
}

static void lines_read_alike_however_saved(void **state) {
    (void)state;
    const Case cases[] = {
        {BYTES("\xc3\xa9,x\ny\n"), "\xc3\xa9,x#y"},
        {BYTES("\xef\xbb\xbf\xc3\xa9,x\r\ny"), "\xc3\xa9,x#y"},
        {BYTES("\xc3\xa9,x\ry\r\x1a"), "\xc3\xa9,x#y"},
#ifdef CVY_HAVE_GSTTAG
        {BYTES("\xe9,x\ry\x92s"), "\xc3\xa9,x#y\xe2\x80\x99s"},
        {BYTES("\xff\xfe\xe9\0,\0x\0\r\0\n\0y\0"), "\xc3\xa9,x#y"},
        {BYTES("\xff\xfe\0\0x\0\0\0\n\0\0\0y\0\0\0"), "x#y"},
        {BYTES("\xfe\xff\xd8\x3d\xde\x00"), "\xf0\x9f\x98\x80"},
#endif
        {BYTES("\n \"x, \"\"y\"\"\" \n\n z\xc2\xa0\t\n"), "x, \"y\"#z"},
        {BYTES("\"big\" cat\n\"open\n\""), "\"big\" cat#\"open#\""},
        {BYTES(""), ""},
    };
    check_cases(TEXT_LINES, cases, CVY_COUNT_OF(cases));
}

static void separators_and_quotes_are_recognized(void **state) {
    (void)state;
#ifndef CVY_HAVE_CSV
    skip();
#endif
    const Case cases[] = {
        {BYTES("a,b\n1,2"), "a/b#1/2"},
        {BYTES("5\" disk,b\n"), "5\" disk/b"},
        {BYTES("a;b;;\r\n;;;\r\n1,5;2;;\r\n"), "a/b#1,5/2"},
        {BYTES("a\t\tb\n\t1\n"), "a//b#/1"},
        {BYTES("a,b\t\n1,2\t\n"), "a/b#1/2"},
        {BYTES("sep=|\na,x|b\n"), "a,x/b"},
        {BYTES("\"a;x\", \"b\nc\"\n\"1;\" ,2,"), "a;x/b\nc#1;/2"},
    };
    check_cases(TEXT_CSV, cases, CVY_COUNT_OF(cases));
}

static void what_is_not_a_table_is_refused(void **state) {
    (void)state;
    convoy_error err;
    TextTable table;
#ifdef CVY_HAVE_CSV
    ASSERT_FAILS(cvy_text_parse("t", BYTES("a,b\r\n\r\n1,\"2\n"), TEXT_CSV, &table, &err), CONVOY_ERROR_INPUT,
                 "line 3");
#endif
    ASSERT_FAILS(cvy_text_parse("t", BYTES("cat\n\0dog\n"), TEXT_LINES, &table, &err), CONVOY_ERROR_INPUT,
                 "not a text file");
    ASSERT_FAILS(cvy_text_parse("t", BYTES("c\0a\0t\0"), TEXT_LINES, &table, &err), CONVOY_ERROR_INPUT,
                 "save it as text or CSV in UTF-8");
    ASSERT_FAILS(cvy_text_parse("t", BYTES("PK\3\4\x14\0\0\0\x08"), TEXT_CSV, &table, &err),
                 CONVOY_ERROR_INPUT, "workbook");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(lines_read_alike_however_saved),
                                       cmocka_unit_test(separators_and_quotes_are_recognized),
                                       cmocka_unit_test(what_is_not_a_table_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
