/* Lists of hosts as schedulers write them: "g[001-128,130],login1". */
#pragma once

#include "base/array.h"
#include "base/error.h"

enum { MOST_HOSTS = 100000, HOST_NAME_BYTES = 128 };

typedef struct {
    char text[HOST_NAME_BYTES];
} HostName;

typedef CVY_ARRAY(HostName) HostList;

/* Adds the hosts of `text`, which commas or white space separate. `flag` is for messages. The caller frees
 * hosts->items, even on failure. */
convoy_status cvy_hosts_expand(const char *flag, const char *text, HostList *hosts, convoy_error *err);
/* As strcmp. "g01" is "g01.example.org", but two full names must agree in full. */
int cvy_host_order(const char *a, const char *b);
