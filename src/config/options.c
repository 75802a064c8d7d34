/* A set of options: layers of values over the table's defaults. */
#include "config/options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/file.h"
#include "io/text.h"

enum { SETTINGS_VERSION = 1, SETTINGS_LIMIT_BYTES = 1 << 20 };

enum { LAYER_COUNT = ORIGIN_DEFAULT };

#define SETTINGS_HEADING "# Repeat this run with: convoy train --settings THIS_FILE --out DIR\n"

typedef struct {
    char *values[OPTION_CAPACITY];
} Values;

struct convoy_options {
    Values layers[LAYER_COUNT];
};

static void clear(Values *layer) {
    for (int i = 0; i < OPTION_CAPACITY; i++)
        free(layer->values[i]);
    *layer = (Values){0};
}

convoy_status convoy_options_create(convoy_options **out, convoy_error *err) {
    *out = calloc(1, sizeof **out);
    return *out ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

void convoy_options_destroy(convoy_options *options) {
    for (int layer = 0; options && layer < LAYER_COUNT; layer++)
        clear(&options->layers[layer]);
    free(options);
}

convoy_status convoy_options_copy(const convoy_options *options, convoy_options **out, convoy_error *err) {
    CVY_TRY(convoy_options_create(out, err));
    for (int layer = 0; options && layer < LAYER_COUNT; layer++)
        for (int i = 0; i < OPTION_CAPACITY; i++) {
            const char *value = options->layers[layer].values[i];
            if (value && !((*out)->layers[layer].values[i] = strdup(value))) {
                convoy_options_destroy(*out);
                *out = NULL;
                return CVY_OUT_OF_MEMORY(err);
            }
        }
    return CONVOY_OK;
}

static convoy_status find(const char *name, int *index, convoy_error *err) {
    *index = cvy_option_index(name);
    if (*index >= 0)
        return CONVOY_OK;
    const char *nearest = convoy_option_nearest(name, ~0u, NULL);
    if (nearest)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown option '%.200s'; did you mean `%s`?", name,
                        nearest);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown option '%.200s'; the manual's reference lists them all",
                    name);
}

static convoy_status find_recipe(const char *name, const convoy_recipe **recipe, convoy_error *err) {
    char known[256] = "";
    for (int i = 0; (*recipe = convoy_recipe_at(i)); i++) {
        if (strcmp((*recipe)->name, name) == 0)
            return CONVOY_OK;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? "|" : "", (*recipe)->name);
    }
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`recipe` cannot be '%.200s'; choose one of %s", name, known);
}

static convoy_status store(Values *layer, int index, const char *value, convoy_error *err) {
    char *canonical = NULL;
    const convoy_recipe *recipe;
    if (value && index == cvy_option_index("recipe"))
        CVY_TRY(find_recipe(value, &recipe, err));
    if (value)
        CVY_TRY(cvy_option_parse(cvy_option_row(index), value, &canonical, err));
    free(layer->values[index]);
    layer->values[index] = canonical;
    return CONVOY_OK;
}

static char *trim(char *text) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length && strchr(" \t\r", text[length - 1]))
        length--;
    if (length >= 2 && text[0] == '"' && text[length - 1] == '"') {
        text++;
        length -= 2;
    }
    text[length] = 0;
    return text;
}

/* A '#' within quotes is no comment, nor is one in the middle of a path. */
static char *cut_comment(char *value, bool may_be_path) {
    bool is_quoted = false;
    for (char *at = value; *at; at++) {
        is_quoted ^= *at == '"';
        if (*at == '#' && !is_quoted && (!may_be_path || (at > value && strchr(" \t\"", at[-1])))) {
            *at = 0;
            break;
        }
    }
    return trim(value);
}

static convoy_status read_line(Values *layer, char *line, convoy_error *err) {
    line = trim(line);
    if (!*line || *line == '#')
        return CONVOY_OK;
    char *value = strchr(line, '=');
    if (!value)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "'%.100s' is not of the form name = value", line);
    *value++ = 0;
    const char *name = trim(line + strspn(line, "-"));
    if (strcmp(name, "settings-version") == 0)
        return strtol(value, NULL, 10) == SETTINGS_VERSION
                   ? CONVOY_OK
                   : CVY_FAIL(err, CONVOY_ERROR_USAGE, "settings version %.20s needs a newer convoy", value);
    int index;
    CVY_TRY(find(name, &index, err));
    if (index == cvy_option_index("settings"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a settings file cannot name another; merge the two");
    if (layer->values[index])
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s is given twice; keep one of the lines", name);
    return store(layer, index, cut_comment(value, cvy_option_row(index)->option.type == CONVOY_OPTION_TEXT),
                 err);
}

/* The layer changes only if all of the text is good. */
static convoy_status read_layer(Values *layer, const char *origin, const char *text, convoy_error *err) {
    char *copy = strdup(text), *rest = copy;
    if (!copy)
        return CVY_OUT_OF_MEMORY(err);
    Values fresh = {0};
    convoy_error problem;
    convoy_status status = CONVOY_OK;
    for (int number = 1; rest && status == CONVOY_OK; number++)
        if ((status = read_line(&fresh, strsep(&rest, "\n"), &problem)) != CONVOY_OK)
            cvy_error_set(err, status, "%s, line %d: %s", origin, number, problem.message);
    free(copy);
    clear(status == CONVOY_OK ? layer : &fresh);
    if (status == CONVOY_OK)
        *layer = fresh;
    return status;
}

static convoy_status follow_recipe(convoy_options *options, convoy_error *err) {
    const char *name = convoy_options_text(options, "recipe");
    const convoy_recipe *recipe = NULL;
    if (name)
        CVY_TRY(find_recipe(name, &recipe, err));
    return read_layer(&options->layers[ORIGIN_RECIPE], "recipe", recipe ? recipe->settings : "", err);
}

convoy_status cvy_options_read_settings(convoy_options *options, const char *origin, const char *text,
                                        convoy_error *err) {
    CVY_TRY(read_layer(&options->layers[ORIGIN_FILE], origin, text, err));
    return follow_recipe(options, err);
}

static convoy_status read_settings_file(convoy_options *options, const char *path, convoy_error *err) {
    if (!path)
        return cvy_options_read_settings(options, "", "", err);
    char *bytes, *text = NULL;
    int64_t size_bytes;
    CVY_TRY(cvy_file_read(path, SETTINGS_LIMIT_BYTES, &bytes, &size_bytes, err));
    /* A run's own file holds its paths as the bytes that they are, which need not be text. */
    bool is_own = strncmp(bytes, SETTINGS_HEADING, strlen(SETTINGS_HEADING)) == 0;
    convoy_status status = is_own ? CONVOY_OK : cvy_text_decode(path, bytes, size_bytes, &text, err);
    if (status == CONVOY_OK)
        status = cvy_options_read_settings(options, path, is_own ? bytes : text, err);
    free(bytes);
    free(text);
    return status;
}

convoy_status convoy_options_set(convoy_options *options, const char *name, const char *value,
                                 convoy_error *err) {
    int index;
    CVY_TRY(find(name, &index, err));
    if (index == cvy_option_index("settings"))
        CVY_TRY(read_settings_file(options, value, err));
    CVY_TRY(store(&options->layers[ORIGIN_SET], index, value, err));
    CVY_TRY(store(&options->layers[ORIGIN_DECIDED], index, NULL, err));
    return index == cvy_option_index("recipe") ? follow_recipe(options, err) : CONVOY_OK;
}

convoy_status cvy_options_suggest(convoy_options *options, const char *name, const char *value,
                                  convoy_error *err) {
    return store(&options->layers[ORIGIN_WEIGHTS], cvy_option_index(name), value, err);
}

convoy_status cvy_options_decide(convoy_options *options, int index, const char *value, convoy_error *err) {
    Values *decided = &options->layers[ORIGIN_DECIDED];
    CVY_TRY(store(decided, index, *value ? value : NULL, err));
    return *value || (decided->values[index] = strdup("")) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static Origin find_origin(const convoy_options *options, int index, Origin strongest) {
    Origin origin = options && index >= 0 ? strongest : ORIGIN_DEFAULT;
    while (origin < ORIGIN_DEFAULT && !options->layers[origin].values[index])
        origin++;
    return origin;
}

static const char *find_value(const convoy_options *options, int index, Origin strongest) {
    Origin origin = find_origin(options, index, strongest);
    if (origin == ORIGIN_DEFAULT)
        return index < 0 ? NULL : cvy_option_row(index)->option.default_value;
    const char *value = options->layers[origin].values[index];
    return *value ? value : NULL;
}

Origin cvy_options_origin(const convoy_options *options, const char *name) {
    return find_origin(options, cvy_option_index(name), ORIGIN_DECIDED);
}

bool convoy_options_is_set(const convoy_options *options, const char *name) {
    return find_origin(options, cvy_option_index(name), ORIGIN_SET) <= ORIGIN_FILE;
}

const char *convoy_options_text(const convoy_options *options, const char *name) {
    return find_value(options, cvy_option_index(name), ORIGIN_DECIDED);
}

bool convoy_options_flag(const convoy_options *options, const char *name) {
    const char *text = convoy_options_text(options, name);
    return text && strcmp(text, "true") == 0;
}

int64_t convoy_options_integer(const convoy_options *options, const char *name) {
    const char *text = convoy_options_text(options, name);
    const OptionRow *row = cvy_option_row(cvy_option_index(name));
    if (!text || !row)
        return 0;
    return row->option.type == CONVOY_OPTION_CHOICE ? cvy_option_choice(row, text) : strtoll(text, NULL, 10);
}

double convoy_options_number(const convoy_options *options, const char *name) {
    const char *text = convoy_options_text(options, name);
    return text ? cvy_option_read_number(text, NULL) : 0;
}

int convoy_options_list(const convoy_options *options, const char *name, double *items, int capacity) {
    int count = 0;
    for (const char *at = convoy_options_text(options, name); at && !isalpha((unsigned char)*at); count++) {
        if (count < capacity)
            items[count] = cvy_option_read_number(at, NULL);
        at = strchr(at, ',');
        at = at ? at + 1 : NULL;
    }
    return count;
}

convoy_status cvy_settings_format(const convoy_options *options, convoy_task task, unsigned left_out,
                                  char **text, convoy_error *err) {
    size_t size_bytes;
    FILE *stream = open_memstream(text, &size_bytes);
    if (!stream)
        return CVY_OUT_OF_MEMORY(err);
    fprintf(stream, SETTINGS_HEADING "settings-version = %d\n", SETTINGS_VERSION);
    const char *group = "";
    const OptionRow *row;
    for (int i = 0; (row = cvy_option_row(i)); i++) {
        const char *value =
            find_value(options, i, row->traits & OPTION_FITS_MACHINE ? ORIGIN_SET : ORIGIN_DECIDED);
        if (!value || !(row->option.tasks & task) || (row->traits & left_out))
            continue;
        if (strcmp(group, row->option.group) != 0)
            fprintf(stream, "\n# %s\n", group = row->option.group);
        /* A word that the option knows stays a word, even beside a folder of that name. */
        size_t length = strlen(value);
        bool is_word = strncmp(row->option.values, value, length) == 0 && row->option.values[length] == '|';
        char *absolute = row->traits & OPTION_IS_PATH && !is_word ? realpath(value, NULL) : NULL;
        value = absolute ? absolute : value;
        const char *quote = strpbrk(value, " \t\"") ? "\"" : "";
        fprintf(stream, "%s = %s%s%s\n", row->option.name, quote, value, quote);
        free(absolute);
    }
    return fclose(stream) == 0 ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}
