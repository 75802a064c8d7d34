#include "verdict/figures.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"

/* Probes are short, and so allowed more than whole steps are; those that share a disk or wait for threads
 * most. */
/* clang-format off */
const Quantity cvy_quantities[] = {
    {"images_per_second", "", "images/s", WEIGHED_AS_RATE, 0, ""},
    {"matrix_rate", "matrix rate", "GFLOP/s", WEIGHED_AS_PROBE, 0.15, "the clocks, cooling or power of "},
    {"memory_bandwidth", "memory bandwidth", "GB/s", WEIGHED_AS_PROBE, 0.15, "the memory of "},
    {"free_processor_time", "free processor time", "%", WEIGHED_AS_PROBE, 0.10, "another program on "},
    {"all_reduce_rate", "all-reduce rate", "GB/s", WEIGHED_AS_PROBE, 0.45, "the links between the devices"},
    {"write_rate", "write rate", "MB/s", WEIGHED_AS_PROBE, 0.45, "the local disk"},
    {"read_rate", "read rate", "MB/s", WEIGHED_AS_PROBE, 0.45, "the local disk"},
    {"host_to_device_bandwidth", "host-to-device bandwidth", "GB/s", WEIGHED_AS_PROBE, 0.15, "the PCIe link of "},
    {"device_to_host_bandwidth", "device-to-host bandwidth", "GB/s", WEIGHED_AS_PROBE, 0.15, "the PCIe link of "},
    {"peer_bandwidth", "peer bandwidth", "GB/s", WEIGHED_AS_PROBE, 0.15, "the NVLink or PCIe path from "},
    {"sustained_rate", "rate at the end of the burn-in", "%", WEIGHED_APART, 0.05, "the cooling or the power supply"},
    {"link_bandwidth", "link bandwidth", "GB/s", WEIGHED_APART, 0.25, "its network port, cable or switch port"},
    {"bus_bandwidth", "all-reduce bus bandwidth", "GB/s", WEIGHED_APART, 0.25, "the switches, or MPI's transport"},
    {"processor", "processor", "", WEIGHED_AS_STOCK, 0, "the processor"},
    {"cores", "count of cores", "", WEIGHED_AS_STOCK, 0, "a processor, the SMT setting, or the job's allocation"},
    {"memory", "memory", "GiB", WEIGHED_AS_STOCK, 0.01, "a memory module"},
    {"numa_nodes", "count of NUMA nodes", "", WEIGHED_AS_STOCK, 0, "the firmware's NUMA setting"},
    {"devices", "count of devices", "", WEIGHED_AS_STOCK, 0, "a GPU or a socket that is missing"},
    {"gpu", "GPU model", "", WEIGHED_AS_STOCK, 0, "the GPUs"},
    {"gpu_driver", "GPU driver", "", WEIGHED_AS_STOCK, 0, "the node's software image"},
    {"network_ports", "count of live network ports", "", WEIGHED_AS_STOCK, 0, "a network card or its cable"},
    {"port_rate", "rate", "Gb/s", WEIGHED_AS_STOCK, 0, "the cable or switch port of "},
    {"pcie_width", "PCIe width", "lanes", WEIGHED_AS_STOCK, 0, "the slot or riser of "},
    {"pcie_generation", "PCIe generation", "", WEIGHED_AS_STOCK, 0, "the slot or riser of "},
    {"nvlinks", "count of active NVLinks", "", WEIGHED_AS_STOCK, 0, "the NVLink bridge or baseboard of "},
    {"ecc_uncorrected", "count of uncorrected ECC errors", "", WEIGHED_APART, 0, "the memory of "},
    {"ecc_corrected", "count of corrected ECC errors", "", WEIGHED_APART, 0, "the memory of "},
    {"remapped_rows", "count of remapped rows", "", WEIGHED_APART, 0, "the memory of "},
    {NULL}};
/* clang-format on */

const Quantity *cvy_quantity_find(const char *key) {
    const Quantity *quantity = cvy_quantities;
    while (quantity->key && strcmp(quantity->key, key) != 0)
        quantity++;
    return quantity->key ? quantity : NULL;
}

void cvy_key_spell(char *key, size_t size, const char *words, size_t length) {
    size_t used = 0;
    for (size_t i = 0; i < length && used + 2 < size; i++) {
        if (!isalnum((unsigned char)words[i]))
            continue;
        if (used > 0 && !isalnum((unsigned char)words[i - 1]))
            key[used++] = '_';
        key[used++] = (char)tolower((unsigned char)words[i]);
    }
    key[used] = '\0';
}

static Figure make(const Quantity *quantity, const char *place, double value) {
    Figure figure = {quantity, .value = value};
    const char *last_space = strrchr(quantity->part, ' ');
    snprintf(figure.name, sizeof figure.name, "%s%s%s", quantity->name,
             *quantity->name && *place ? " of " : "", place);
    snprintf(figure.part, sizeof figure.part, "%s%s", quantity->part,
             last_space && !last_space[1] ? place : "");
    cvy_key_spell(figure.place, sizeof figure.place, place, strlen(place));
    return figure;
}

Figure cvy_figure_make(const char *key, const char *place, double value) {
    return make(cvy_quantity_find(key), place, value);
}

FigureText cvy_figure_text(const Figure *figure, double value) {
    FigureText spelled;
    const char *unit = figure->quantity->unit;
    if (figure->text)
        snprintf(spelled.text, sizeof spelled.text, "%s", figure->text);
    else
        snprintf(spelled.text, sizeof spelled.text, "%.*g%s%s", fabs(value) < 1e4 ? 4 : 7, value,
                 *unit && *unit != '%' ? " " : "", unit);
    return spelled;
}

typedef struct {
    FigureList *figures;
    bool fits;
} FigureSink;

static void add(FigureSink *sink, Figure figure, double spread) {
    figure.spread = fmax(0, spread);
    if (isfinite(figure.value))
        sink->fits &= CVY_PUSH(*sink->figures, figure);
}

static void add_text(FigureSink *sink, const char *key, const char *text) {
    Figure figure = cvy_figure_make(key, "", text ? (double)(cvy_hash(0, text, strlen(text)) >> 12) : NAN);
    figure.text = text;
    add(sink, figure, 0);
}

static void add_number(FigureSink *sink, const char *key, const char *place, const JsonValue *object,
                       const char *member) {
    add(sink, cvy_figure_make(key, place, cvy_json_get_number(object, member, NAN)), 0);
}

static void read_cases(FigureSink *sink, const Record *record) {
    for (int64_t i = 0; i < record->cases.count; i++) {
        const Case *timed = &record->cases.items[i];
        const char *device = strstr(timed->name, " on ");
        Figure figure = cvy_figure_make("images_per_second", timed->name, timed->error ? NAN : timed->rate);
        snprintf(figure.part, sizeof figure.part, "%s",
                 timed->replicas > 1 ? "one of the devices, or the links between them"
                 : device            ? device + 4
                                     : "the device");
        add(sink, figure, timed->spread);
    }
}

static void read_probes(FigureSink *sink, const JsonValue *json) {
    CVY_EACH_IN_LIST (probe, json, "probes") {
        const char *name = cvy_json_get_string(probe, "name", ""), *of = strstr(name, " of ");
        for (const Quantity *quantity = cvy_quantities; of && quantity->key; quantity++)
            if (quantity->weighing == WEIGHED_AS_PROBE && strlen(quantity->name) == (size_t)(of - name) &&
                strncmp(quantity->name, name, (size_t)(of - name)) == 0)
                add(sink, make(quantity, of + 4, cvy_json_get_number(probe, "value", NAN)),
                    cvy_json_get_number(probe, "spread", 0));
    }
    const JsonValue *endurance = cvy_json_get(json, "endurance");
    double drift = fmin(cvy_json_get_number(endurance, "drift", NAN),
                        cvy_json_get_number(endurance, "drift_from_case", NAN));
    add(sink, cvy_figure_make("sustained_rate", "", 100 * (1 + drift)), 0);
}

static void read_inventory(FigureSink *sink, const JsonValue *json) {
    const JsonValue *system = cvy_json_get(json, "system"), *facts = cvy_json_get(system, "facts");
    const JsonValue *inventory = cvy_json_get(json, "inventory"),
                    *ports = cvy_record_list(inventory, "ports");
    add_text(sink, "processor", cvy_json_get_string(system, "processor", NULL));
    add(sink,
        cvy_figure_make("cores", "",
                        fmin(cvy_json_get_number(system, "cores", NAN),
                             cvy_json_get_number(system, "online_cores", NAN))),
        0);
    add(sink, cvy_figure_make("memory", "", cvy_json_get_number(system, "total_memory_bytes", NAN) / 0x1p30),
        0);
    add_number(sink, "numa_nodes", "", inventory, "numa_nodes");
    add(sink, cvy_figure_make("devices", "", (double)cvy_record_list(json, "devices")->count), 0);
    add_text(sink, "gpu", cvy_json_get_string(facts, "gpu", "none"));
    add_text(sink, "gpu_driver", cvy_json_get_string(facts, "gpu_driver", NULL));
    add(sink, cvy_figure_make("network_ports", "", inventory ? (double)ports->count : NAN), 0);
    /* Nodes name their ports differently, so they are matched by their order, the fastest first. */
    for (int i = 0; i < ports->count; i++) {
        char place[32];
        snprintf(place, sizeof place, "network port %d", i + 1);
        Figure figure = cvy_figure_make("port_rate", place,
                                        cvy_json_get_number(&ports->items[i], "gigabits_per_second", NAN));
        snprintf(figure.part, sizeof figure.part, "%s%s", figure.quantity->part,
                 cvy_json_get_string(&ports->items[i], "name", place));
        add(sink, figure, 0);
    }
    static const char *const of_each_gpu[] = {
        "pcie_width",    "pcie_generation", "nvlinks", "ecc_uncorrected",
        "ecc_corrected", "remapped_rows",   NULL};
    CVY_EACH_IN_LIST (gpu, cvy_json_get(json, "health"), "after") {
        for (const char *const *key = of_each_gpu; *key; key++)
            add_number(sink, *key, cvy_json_get_string(gpu, "device", "?"), gpu, *key);
    }
}

bool cvy_figures_read(const Record *record, FigureList *figures) {
    FigureSink sink = {figures, true};
    if (record->kind == RECORD_NODE)
        read_inventory(&sink, record->json);
    read_cases(&sink, record);
    read_probes(&sink, record->json);
    return sink.fits;
}
