#include "report/network_tables.h"

#include <math.h>

#include "verdict/network.h"

static void add_links(Document *document, const JsonValue *hosts, const JsonValue *links) {
    for (int64_t node = 0; node < hosts->count; node++) {
        double slowest = NAN, fastest = NAN;
        const JsonValue *partner = NULL;
        for (int64_t other = 0; other < hosts->count; other++) {
            double rate = cvy_link_rate(links, node, other);
            if (isfinite(rate) && !(rate >= slowest))
                slowest = rate, partner = &hosts->items[other];
            fastest = fmax(fastest, rate);
        }
        if (partner && partner->kind == JSON_STRING && hosts->items[node].kind == JSON_STRING)
            cvy_table_row(document, "%s %.3f %.3f %s", hosts->items[node].string, fastest * 1e-9,
                          slowest * 1e-9, partner->string);
    }
}

void cvy_add_network_tables(Document *document, const RecordSet *set) {
    static const char *const size_columns[] = {"#ranks",      "#bytes",      "#time us",
                                               "#algbw GB/s", "#busbw GB/s", NULL};
    static const char *const link_columns[] = {"host", "#fastest GB/s", "#slowest GB/s", "slowest to", NULL};
    cvy_table_begin(
        document, "All-reduce",
        "Measured through MPI in host memory. busbw is algbw x 2 (ranks - 1) / ranks, as in nccl-tests.",
        size_columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        CVY_EACH_IN_LIST (size, record->json, "all_reduce") {
            cvy_table_row(document, "%.0f %.0f %.1f %.3f %.3f",
                          cvy_json_get_number(cvy_json_get(record->json, "system"), "ranks", NAN),
                          cvy_json_get_number(size, "bytes", NAN),
                          1e6 * cvy_json_get_number(size, "seconds", NAN),
                          1e-9 * cvy_json_get_number(size, "bytes_per_second", NAN),
                          1e-9 * cvy_json_get_number(size, "bus_bytes_per_second", NAN));
        }
    cvy_table_begin(document, "Links", "A link is timed one way at a time, and the slower way counts.",
                    link_columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        add_links(document, cvy_record_list(record->json, "hosts"), cvy_record_list(record->json, "links"));
}
