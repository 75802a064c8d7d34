#include "verdict/requirements.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/text.h"

static convoy_status refuse_key(const char *line, convoy_error *err) {
    char known[640] = "";
    for (const Quantity *quantity = cvy_quantities; quantity->key; quantity++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "",
                 quantity->key);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                    "the requirement '%.100s' names no known figure; the figures are %s", line, known);
}

/* Takes a prefix such as G or Gi off the unit, and gives its factor. */
static double take_prefix(const char **unit) {
    static const char prefixes[] = "KMGT";
    const char *prefix = **unit ? strchr(prefixes, **unit) : NULL;
    bool is_binary = prefix && (*unit)[1] == 'i';
    *unit += prefix ? 1 + is_binary : 0;
    return prefix ? pow(is_binary ? 1024 : 1000, (double)(prefix - prefixes + 1)) : 1;
}

static convoy_status read_value(Requirement *requirement, convoy_error *err) {
    const char *key = requirement->quantity->key, *own = requirement->quantity->unit;
    bool is_text = strcmp(key, "processor") == 0 || strcmp(key, "gpu") == 0 || strcmp(key, "gpu_driver") == 0;
    if (is_text && (requirement->relation[0] != '=' || !isalnum((unsigned char)requirement->text[0])))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "%s is text; write %s==TEXT, which it must contain, with no quotes, not '%s'", key,
                        key, requirement->line);
    if (is_text)
        return CONVOY_OK;
    char *end;
    requirement->value = strtod(requirement->text, &end);
    const char *given = end + strspn(end, " \t");
    if (*given)
        requirement->value *= take_prefix(&given) / take_prefix(&own);
    if (end == requirement->text || !isfinite(requirement->value) || (*end && strcmp(given, own) != 0))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "the requirement '%s' must end in a plain number%s%s",
                        requirement->line, *requirement->quantity->unit ? ", which is of " : "",
                        requirement->quantity->unit);
    if (*own == '%' && !*end && requirement->value > 0 && requirement->value <= 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s is a percentage, so '%s' is unclear; write %g%% or %g%%",
                        key, requirement->line, 100 * requirement->value, requirement->value);
    return CONVOY_OK;
}

convoy_status cvy_requirement_parse(const char *line, RequirementList *list, convoy_error *err) {
    Requirement parsed = {0};
    /* The key ends at any other mark, so that != or a leading // is not read as if it were not there. */
    int length = 0, dot = (int)strcspn(line, ".<>=");
    while (isalnum((unsigned char)line[length]) || (line[length] && strchr("_-. \t", line[length])))
        length++;
    int relation = line[length] && strchr("<>=", line[length]) ? 1 + (line[length + 1] == '=') : 0;
    if (!relation || strlen(line) >= sizeof parsed.line)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a requirement is KEY>=VALUE, or has <=, >, < or ==, unlike '%.100s'%s", line,
                        line[length] ? "" : "; put it in quotes, or the shell takes > for its own");
    if (list->count == MOST_REQUIREMENTS)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "there are more than %d requirements; a key with no place covers every device",
                        MOST_REQUIREMENTS);
    char key[64];
    cvy_key_spell(key, sizeof key, line, (size_t)dot);
    cvy_key_spell(parsed.place, sizeof parsed.place, line + dot, (size_t)(length - dot));
    if (!(parsed.quantity = cvy_quantity_find(key)))
        return refuse_key(line, err);
    const char *value = line + length + relation + strspn(line + length + relation, " \t");
    for (length = (int)strlen(value); length > 0 && strchr(" \t", value[length - 1]);)
        length--;
    snprintf(parsed.line, sizeof parsed.line, "%.*s", (int)(value - line) + length, line);
    snprintf(parsed.text, sizeof parsed.text, "%.*s", length, value);
    memcpy(parsed.relation, strpbrk(line, "<>="), (size_t)relation);
    CVY_TRY(read_value(&parsed, err));
    return CVY_PUSH(*list, parsed) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

convoy_status cvy_requirements_read(const char *path, RequirementList *list, convoy_error *err) {
    TextTable table;
    CVY_TRY(cvy_text_read(path, TEXT_LINES, &table, err));
    int64_t before = list->count;
    convoy_status status = CONVOY_OK;
    for (int64_t i = 0; status == CONVOY_OK && i < table.rows.count; i++) {
        char *line = table.rows.items[i].fields[0];
        line[strcspn(line, "#")] = '\0';
        if (*line && (status = cvy_requirement_parse(line, list, err)) != CONVOY_OK)
            cvy_error_set(err, status, "%s, line %d: %s", path, (int)table.rows.items[i].line, err->message);
    }
    cvy_text_release(&table);
    if (status == CONVOY_OK && list->count == before)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s holds no requirement; write one KEY>=VALUE a line",
                        path);
    return status;
}

bool cvy_requirement_applies(const Requirement *requirement, const Figure *figure) {
    return requirement->quantity == figure->quantity &&
           (!*requirement->place || strcmp(requirement->place, figure->place) == 0);
}

bool cvy_requirement_is_met(const Requirement *requirement, const Figure *figure) {
    if (figure->text)
        return strcasestr(figure->text, requirement->text);
    return strchr(requirement->relation, figure->value < requirement->value   ? '<'
                                         : figure->value > requirement->value ? '>'
                                                                              : '=');
}
