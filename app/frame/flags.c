/* The values of a command's own flags. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "frame/command.h"
#include "frame/words.h"

const char *cvy_flag_text(const Invocation *call, const char *name) {
    for (int64_t i = call->flags.count - 1; i >= 0; i--)
        if (strcmp(call->flags.items[i].name, name) == 0)
            return call->flags.items[i].value;
    return NULL;
}

convoy_status cvy_flag_integer(const Invocation *call, const char *name, int64_t lowest, int64_t highest,
                               int64_t *value, convoy_error *err) {
    const char *text = cvy_flag_text(call, name);
    if (!text)
        return CONVOY_OK;
    char *end;
    errno = 0;
    int64_t parsed = strtoll(text, &end, 10);
    if (errno || *end || parsed < lowest || parsed > highest)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name, lowest,
                        highest, text);
    *value = parsed;
    return CONVOY_OK;
}

convoy_status cvy_flag_number(const Invocation *call, const char *name, double lowest, double highest,
                              double *value, convoy_error *err) {
    const char *text = cvy_flag_text(call, name);
    if (!text)
        return CONVOY_OK;
    char *end;
    double parsed = strtod(text, &end);
    if (*end || !(parsed >= lowest && parsed <= highest))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s takes a number from %g to %g, not '%s'", name, lowest,
                        highest, text);
    *value = parsed;
    return CONVOY_OK;
}

convoy_status cvy_flag_choice(const Invocation *call, const char *name, const char *words, int *index,
                              convoy_error *err) {
    const char *text = cvy_flag_text(call, name);
    *index = text && *text ? cvy_word_index(words, text) : 0;
    if (*index < 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s=%s is not supported; use %s", name, text, words);
    return CONVOY_OK;
}

convoy_status cvy_flag_duration(const Invocation *call, const char *name, double *seconds,
                                convoy_error *err) {
    const char *text = cvy_flag_text(call, name);
    if (!text)
        return CONVOY_OK;
    char *unit;
    *seconds = strtod(text, &unit);
    *seconds *= *unit == 'h' ? 3600 : *unit == 'm' ? 60 : 1;
    if (!(*seconds > 0 && *seconds < 1e7) || (*unit && (unit[1] || !strchr("smh", *unit))))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s takes a time such as 90, 10m or 2h, not '%s'", name,
                        text);
    return CONVOY_OK;
}

convoy_status cvy_flag_bytes(const Invocation *call, const char *name, int64_t lowest, int64_t highest,
                             int64_t *size_bytes, convoy_error *err) {
    static const char prefixes[] = "KMGT";
    const char *text = cvy_flag_text(call, name);
    if (!text)
        return CONVOY_OK;
    char *unit;
    double value = strtod(text, &unit);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    value *= prefix ? pow(1024, (double)(prefix - prefixes + 1)) : 1;
    if (cvy_word_index("|B|iB", unit + (prefix != NULL)) < 0 ||
        !(value >= (double)lowest && value <= (double)highest))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--%s takes a size such as 64M or 2GiB, from %s to %s, not '%s'", name,
                        cvy_bytes_text(lowest).text, cvy_bytes_text(highest).text, text);
    *size_bytes = (int64_t)value;
    return CONVOY_OK;
}
