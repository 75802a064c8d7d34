/* From the text of options to the fields of a Config, and back. */
#include "config/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void parse_field(const convoy_options *options, const OptionRow *row, void *field) {
    const char *name = row->option.name, *text = convoy_options_text(options, name);
    int64_t integer = text ? convoy_options_integer(options, name) : -(row->least <= 0);
    NumberList *list = field;
    switch (row->field) {
    case FIELD_FLAG:
        *(bool *)field = convoy_options_flag(options, name);
        break;
    case FIELD_INT:
        *(int *)field = (int)integer;
        break;
    case FIELD_INT64:
        *(int64_t *)field = integer;
        break;
    case FIELD_NUMBER:
        *(double *)field = text ? convoy_options_number(options, name) : NAN;
        break;
    case FIELD_TEXT:
        *(const char **)field = text;
        break;
    case FIELD_LIST:
        list->count = convoy_options_list(options, name, list->items, OPTION_LIST_CAPACITY);
        list->is_word = text && !list->count;
    }
}

void cvy_config_parse(const convoy_options *options, Config *config) {
    memset(config, 0, sizeof *config);
    const OptionRow *row;
    for (int i = 0; (row = cvy_option_row(i)); i++) {
        parse_field(options, row, (char *)config + row->offset);
        config->origins[i] = cvy_options_origin(options, row->option.name);
    }
}

typedef struct {
    char text[OPTION_LIST_CAPACITY * 26];
} FieldText;

/* Empty for a field without a value. */
static FieldText format_field(const OptionRow *row, const Config *config) {
    const void *field = (const char *)config + row->offset;
    const NumberList *list = field;
    FieldText out = {""};
    if (row->field == FIELD_TEXT && *(const char *const *)field) {
        snprintf(out.text, sizeof out.text, "%s", *(const char *const *)field);
    } else if (row->field == FIELD_FLAG) {
        snprintf(out.text, sizeof out.text, "%d", *(const bool *)field);
    } else if (row->field == FIELD_INT && row->option.type == CONVOY_OPTION_CHOICE) {
        int length;
        const char *word = cvy_option_word(row, *(const int *)field, &length);
        snprintf(out.text, sizeof out.text, "%.*s", length, word);
    } else if (row->field == FIELD_INT || row->field == FIELD_INT64) {
        int64_t value = row->field == FIELD_INT ? *(const int *)field : *(const int64_t *)field;
        if ((double)value >= row->least)
            snprintf(out.text, sizeof out.text, "%" PRId64, value);
    } else if (row->field == FIELD_NUMBER && !isnan(*(const double *)field)) {
        cvy_option_write_number(*(const double *)field, out.text);
    }
    for (int i = 0; row->field == FIELD_LIST && i < list->count; i++) {
        char *end = out.text + strlen(out.text);
        *end = ',';
        cvy_option_write_number(list->items[i], end + (i > 0));
    }
    return out;
}

convoy_status cvy_config_record(const Config *used, convoy_options *options, convoy_error *err) {
    Config recorded;
    cvy_config_parse(options, &recorded);
    const OptionRow *row;
    for (int i = 0; (row = cvy_option_row(i)); i++) {
        FieldText value = format_field(row, used);
        if (strcmp(value.text, format_field(row, &recorded).text) != 0)
            CVY_TRY(cvy_options_decide(options, i, value.text, err));
    }
    return CONVOY_OK;
}

Origin cvy_config_origin(const Config *config, size_t offset) {
    int index = 0;
    while (cvy_option_row(index)->offset != offset)
        index++;
    return config->origins[index];
}
