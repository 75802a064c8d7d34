#include "verdict/hosts.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS ", \t\r\n"

typedef struct {
    const char *flag;
    HostList *hosts;
    HostName name;
    const char *end; /* of the last name */
} HostReader;

static convoy_status refuse(const HostReader *reader, const char *at, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                    "--%s takes up to %d hosts of up to %d characters, as in g[001-128,130],login1; it goes "
                    "wrong at '%.40s'",
                    reader->flag, MOST_HOSTS, HOST_NAME_BYTES - 1, at);
}

/* Completes the first `used` bytes of the name in every way that the text from `at` allows. */
static convoy_status expand(HostReader *reader, int used, const char *at, convoy_error *err) {
    char *name = reader->name.text, *end;
    int plain = (int)strcspn(at, SEPARATORS "[]");
    if (used + plain >= HOST_NAME_BYTES || at[plain] == ']' || reader->hosts->count == MOST_HOSTS)
        return refuse(reader, at, err);
    used += sprintf(name + used, "%.*s", plain, at);
    at += plain;
    if (*at != '[') {
        reader->end = at;
        return CVY_PUSH(*reader->hosts, reader->name) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    }
    const char *closing = strchr(at, ']');
    for (; at != closing; at = end) {
        long first = strtol(at + 1, &end, 10), last = first;
        int width = (int)(end - at - 1);
        if (*end == '-' && isdigit((unsigned char)end[1]))
            last = strtol(end + 1, &end, 10);
        if (!closing || !isdigit((unsigned char)at[1]) || (*end != ',' && end != closing) || last < first ||
            last > 999999999 || width > 9 || used + 9 >= HOST_NAME_BYTES)
            return refuse(reader, at, err);
        for (long number = first; number <= last; number++)
            CVY_TRY(expand(reader, used + sprintf(name + used, "%0*ld", width, number), closing + 1, err));
    }
    return CONVOY_OK;
}

convoy_status cvy_hosts_expand(const char *flag, const char *text, HostList *hosts, convoy_error *err) {
    HostReader reader = {flag, hosts, .end = text};
    while (*(reader.end += strspn(reader.end, SEPARATORS)))
        CVY_TRY(expand(&reader, 0, reader.end, err));
    return hosts->count > 0 ? CONVOY_OK : refuse(&reader, text, err);
}

int cvy_host_order(const char *a, const char *b) {
    size_t a_length = strcspn(a, "."), b_length = strcspn(b, ".");
    if (a_length != b_length)
        return a_length < b_length ? -1 : 1;
    return a[a_length] && b[b_length] ? strcasecmp(a, b) : strncasecmp(a, b, a_length);
}
