#include "suites/inventory.h"

#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 64 };

typedef struct {
    char text[64];
} SysLine;

typedef struct {
    char name[64];
    double gigabits_per_second; /* 0 where the driver does not say */
} NetworkPort;

static SysLine read_line(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    SysLine line = {""};
    FILE *file = fopen(path, "re");
    if (file && !fgets(line.text, sizeof line.text, file))
        line.text[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

static glob_t find(const char *root, const char *pattern) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/%s", root, pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    return found;
}

static int faster_first(const void *left, const void *right) {
    const NetworkPort *a = left, *b = right;
    return a->gigabits_per_second != b->gigabits_per_second
               ? (a->gigabits_per_second < b->gigabits_per_second ? 1 : -1)
               : strcmp(a->name, b->name);
}

/* An Ethernet port is an interface of type 1 with a device behind it. RoCE ports are among them, and IPoIB
 * interfaces are not, so that no port counts twice. */
static int list_ports(const char *root, NetworkPort *ports) {
    int count = 0;
    glob_t ethernet = find(root, "class/net/*/device"), infiniband = find(root, "class/infiniband/*/ports/*");
    for (size_t i = 0; i < ethernet.gl_pathc && count < MOST_PORTS; i++) {
        char *folder = ethernet.gl_pathv[i];
        *strrchr(folder, '/') = '\0';
        if (strcmp(read_line(folder, "operstate").text, "up\n") != 0 ||
            strcmp(read_line(folder, "type").text, "1\n") != 0)
            continue;
        snprintf(ports[count].name, sizeof ports[count].name, "%s", strrchr(folder, '/') + 1);
        ports[count++].gigabits_per_second = fmax(0, strtod(read_line(folder, "speed").text, NULL) / 1000);
    }
    for (size_t i = 0; i < infiniband.gl_pathc && count < MOST_PORTS; i++) {
        const char *folder = infiniband.gl_pathv[i],
                   *card = folder + strlen(root) + strlen("/sys/class/infiniband/");
        if (!strstr(read_line(folder, "state").text, "ACTIVE") ||
            strstr(read_line(folder, "link_layer").text, "Ethernet"))
            continue;
        snprintf(ports[count].name, sizeof ports[count].name, "%.*s%s", (int)strcspn(card, "/"), card,
                 strrchr(folder, '/'));
        ports[count++].gigabits_per_second = strtod(read_line(folder, "rate").text, NULL);
    }
    globfree(&ethernet);
    globfree(&infiniband);
    qsort(ports, (size_t)count, sizeof *ports, faster_first);
    return count;
}

void cvy_record_inventory(JsonWriter *record, const char *root) {
    glob_t numa_nodes = find(root, "devices/system/node/node[0-9]*");
    cvy_json_begin_object(record, "inventory");
    cvy_json_put_integer(record, "numa_nodes", numa_nodes.gl_pathc > 0 ? (int64_t)numa_nodes.gl_pathc : 1);
    globfree(&numa_nodes);
    NetworkPort ports[MOST_PORTS];
    cvy_json_begin_array(record, "ports");
    for (int i = 0, count = list_ports(root, ports); i < count; i++) {
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "name", ports[i].name);
        cvy_json_put_number(record, "gigabits_per_second",
                            ports[i].gigabits_per_second > 0 ? ports[i].gigabits_per_second : NAN);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
    cvy_json_end_object(record);
}
