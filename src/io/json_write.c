#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/json.h"
#include "io/utf8.h"

static void append_bytes(JsonWriter *writer, const char *bytes, size_t size) {
    if (writer->failed || !CVY_RESERVE(writer->text, writer->text.count + (int64_t)size + 1)) {
        writer->failed = true;
        return;
    }
    memcpy(writer->text.items + writer->text.count, bytes, size);
    writer->text.count += (int64_t)size;
    writer->text.items[writer->text.count] = '\0';
}

static void append(JsonWriter *writer, const char *text) {
    append_bytes(writer, text, strlen(text));
}

static void append_quoted(JsonWriter *writer, const char *text, bool keep_stray_bytes) {
    append(writer, "\"");
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = cvy_utf8_length((const char *)at);
        char escape[8] = "";
        if (length == 0)
            snprintf(escape, sizeof escape, "\\u%04x", keep_stray_bytes ? 0xdc00u + *at : 0xfffdu);
        else if (*at == '"' || *at == '\\' || *at == '\n')
            snprintf(escape, sizeof escape, "\\%c", *at == '\n' ? 'n' : *at);
        else if (*at < 0x20 || *at == 0x7f)
            snprintf(escape, sizeof escape, "\\u%04x", *at);
        if (escape[0])
            append(writer, escape);
        else
            append_bytes(writer, (const char *)at, length);
        at += length ? length : 1;
    }
    append(writer, "\"");
}

static void break_line(JsonWriter *writer) {
    if (!writer->indent)
        return;
    append(writer, "\n");
    for (int i = 0; i < writer->depth; i++)
        append(writer, "  ");
}

static void begin_value(JsonWriter *writer, const char *key) {
    if (writer->needs_comma)
        append(writer, ",");
    if (writer->depth > 0)
        break_line(writer);
    if (key) {
        append_quoted(writer, key, true);
        append(writer, writer->indent ? ": " : ":");
    }
    writer->needs_comma = true;
}

static void put_literal(JsonWriter *writer, const char *key, const char *literal) {
    begin_value(writer, key);
    append(writer, literal);
}

static void begin_container(JsonWriter *writer, const char *key, const char *bracket) {
    put_literal(writer, key, bracket);
    writer->depth++;
    writer->needs_comma = false;
}

static void end_container(JsonWriter *writer, const char *bracket) {
    assert(writer->depth > 0);
    writer->depth--;
    if (writer->needs_comma)
        break_line(writer);
    append(writer, bracket);
    writer->needs_comma = true;
}

void cvy_json_begin_object(JsonWriter *writer, const char *key) {
    begin_container(writer, key, "{");
}

void cvy_json_end_object(JsonWriter *writer) {
    end_container(writer, "}");
}

void cvy_json_begin_array(JsonWriter *writer, const char *key) {
    begin_container(writer, key, "[");
}

void cvy_json_end_array(JsonWriter *writer) {
    end_container(writer, "]");
}

static void put_text(JsonWriter *writer, const char *key, const char *value, bool keep_stray_bytes) {
    begin_value(writer, key);
    if (value)
        append_quoted(writer, value, keep_stray_bytes);
    else
        append(writer, "null");
}

void cvy_json_put_string(JsonWriter *writer, const char *key, const char *value) {
    put_text(writer, key, value, true);
}

void cvy_json_put_unicode(JsonWriter *writer, const char *key, const char *value) {
    put_text(writer, key, value, false);
}

void cvy_json_put_integer(JsonWriter *writer, const char *key, int64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    put_literal(writer, key, text);
}

void cvy_json_put_number(JsonWriter *writer, const char *key, double value) {
    if (!isfinite(value)) {
        put_literal(writer, key, "null");
        return;
    }
    char text[48];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    /* Whatever follows the leading digits, unless it is the exponent, is the locale's decimal point. */
    char *point = text + strspn(text, "-0123456789");
    if (*point && *point != 'e') {
        const char *fraction = point + strcspn(point, "0123456789");
        memmove(point + 1, fraction, strlen(fraction) + 1);
        *point = '.';
    }
    put_literal(writer, key, text);
}

void cvy_json_put_bool(JsonWriter *writer, const char *key, bool value) {
    put_literal(writer, key, value ? "true" : "false");
}

void cvy_json_put_value(JsonWriter *writer, const char *key, const JsonValue *value) {
    if (!value || value->kind == JSON_NULL) {
        put_literal(writer, key, "null");
    } else if (value->kind == JSON_BOOL) {
        cvy_json_put_bool(writer, key, value->boolean);
    } else if (value->kind == JSON_STRING) {
        cvy_json_put_string(writer, key, value->string);
    } else if (value->kind == JSON_NUMBER && value->is_integer) {
        cvy_json_put_integer(writer, key, value->integer);
    } else if (value->kind == JSON_NUMBER) {
        cvy_json_put_number(writer, key, value->number);
    } else {
        begin_container(writer, key, value->kind == JSON_OBJECT ? "{" : "[");
        for (int64_t i = 0; i < value->count; i++)
            cvy_json_put_value(writer, value->items[i].key, &value->items[i]);
        end_container(writer, value->kind == JSON_OBJECT ? "}" : "]");
    }
}

convoy_status cvy_json_finish(JsonWriter *writer, char **text, convoy_error *err) {
    assert(writer->depth == 0);
    *text = NULL;
    if (writer->failed) {
        cvy_json_discard(writer);
        return CVY_OUT_OF_MEMORY(err);
    }
    *text = writer->text.items;
    *writer = (JsonWriter){0};
    return CONVOY_OK;
}

void cvy_json_discard(JsonWriter *writer) {
    free(writer->text.items);
    *writer = (JsonWriter){0};
}
