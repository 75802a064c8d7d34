#include "report/pipelines.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "report/svg.h"

enum { MOST_TIMELINES = 12, MOST_LANES = 64, LANE_PITCH = 22, LANES_LEFT = 58, LANES_WIDTH = 476 };

/* One run or plan. Its source has the rate, and the settings under "config". */
typedef struct {
    const Record *record;
    int64_t index;
    const JsonValue *source, *layout, *config;
} Piped;

static const char *setting(const Piped *piped, const char *key, const char *fallback) {
    return cvy_json_get_string(piped->config, key, fallback);
}

static bool recomputes(const Piped *piped) {
    const JsonValue *stages = cvy_record_list(piped->layout, "stages");
    for (int64_t i = 0; i < stages->count; i++)
        if (cvy_json_get_integer(&stages->items[i], "recomputed_layers", 0) > 0)
            return true;
    return false;
}

/* Moves *piped, which starts as zero, to the next one. False after the last. */
static bool next_piped(const RecordSet *set, Piped *piped) {
    while (piped->record || cvy_records_next(set, &piped->record)) {
        const Record *record = piped->record;
        const JsonValue *cases = cvy_record_list(record->json, "pipelines");
        if (piped->index < (record->kind == RECORD_BENCH || record->kind == RECORD_PLAN ? 1 : cases->count)) {
            piped->source = piped->index < cases->count ? &cases->items[piped->index] : record->json;
            piped->layout =
                record->kind == RECORD_PLAN ? record->json : cvy_json_get(piped->source, "layout");
            piped->config = cvy_json_get(piped->source, "config");
            piped->index++;
            if (cases->count > 0 || cvy_record_list(piped->layout, "stages")->count > 1 ||
                cvy_json_get_integer(piped->layout, "chunks", 1) > 1 || recomputes(piped))
                return true;
            continue;
        }
        piped->index = 0;
        if (!cvy_records_next(set, &piped->record))
            break;
    }
    return false;
}

typedef struct {
    char schedule[40], recompute[48], balance[96];
} PipedText;

static PipedText describe(const Piped *piped) {
    PipedText text = {""};
    int64_t laps = cvy_json_get_integer(piped->config, "virtual_stages", 1);
    const char *schedule = setting(piped, "schedule", "1f1b");
    snprintf(text.schedule, sizeof text.schedule,
             strcmp(schedule, "interleaved") == 0 && laps > 1 ? "%.16s x%d" : "%.16s", schedule, (int)laps);
    snprintf(text.recompute, sizeof text.recompute, "%.16s/%.16s", setting(piped, "recompute", "auto"),
             setting(piped, "recompute_scope", "layer"));
    if (piped->layout && !recomputes(piped))
        strcpy(text.recompute, "none");
    const JsonValue *balance = cvy_record_list(piped->layout, "balance");
    for (int64_t i = 0; i < balance->count; i++)
        snprintf(text.balance + strlen(text.balance), sizeof text.balance - strlen(text.balance), "%s%.0f",
                 i ? "," : "", balance->items[i].number);
    return text;
}

PipelineLabel cvy_pipeline_label(const Record *record) {
    Piped piped = {record, 0, record->json, cvy_json_get(record->json, "layout"),
                   cvy_json_get(record->json, "config")};
    double stages = cvy_json_get_number(piped.config, "stages", 1),
           chunks = cvy_json_get_number(piped.config, "chunks", 1);
    PipelineLabel label = {""};
    if (stages > 1 || chunks > 1 || recomputes(&piped))
        snprintf(label.text, sizeof label.text, "stages %g, chunks %g, %s, recompute %s", stages, chunks,
                 describe(&piped).schedule, describe(&piped).recompute);
    return label;
}

static double largest_worker_bytes(const Piped *piped) {
    const JsonValue *stages = cvy_record_list(piped->layout, "stages");
    double largest = NAN;
    for (int64_t i = 0; i < stages->count; i++)
        largest = fmax(largest, cvy_json_get_number(&stages->items[i], "total_bytes", NAN));
    return largest;
}

static void add_row(Document *document, const Piped *piped) {
    const JsonValue *source = piped->source;
    PipedText text = describe(piped);
    double rate = cvy_json_get_number(source, "images_per_second", NAN);
    double idle = cvy_json_get_number(source, "exposed_communication_share",
                                      cvy_json_get_number(source, "exposed_communication_seconds", NAN) /
                                          cvy_json_get_number(source, "seconds", NAN));
    cvy_table_row(
        document, "%s %.0f %.0f %.0f %s %s %s %.2f %.1f %.1f %.1f %.2f %.2f %.2f %.1f %s",
        setting(piped, "model", "?"), cvy_json_get_number(piped->config, "batch", NAN),
        cvy_json_get_number(piped->config, "stages", NAN), cvy_json_get_number(piped->config, "chunks", NAN),
        text.schedule, text.recompute, text.balance, rate, 100 * cvy_json_get_number(source, "spread", NAN),
        100 * idle, 100 * cvy_json_get_number(piped->layout, "idle_share", NAN),
        cvy_json_get_number(source, "peak_rss_bytes", NAN) / 0x1p30,
        cvy_json_get_number(piped->layout, "total_bytes", NAN) / 0x1p30, largest_worker_bytes(piped) / 0x1p30,
        cvy_json_get_number(source, "published_images_per_second", NAN),
        rate > 0                        ? piped->record->hardware
        : cvy_json_get(source, "error") ? "failed"
                                        : "only planned");
}

#define PIPELINE_NOTE                                                                                        \
    "Rate, idle share and peak are measured, the peak as the resident memory of one process. The planned "   \
    "figures\n"                                                                                              \
    "are those of one replica, and of its largest worker."

void cvy_add_pipeline_tables(Document *document, const RecordSet *set) {
    static const char *const columns[] = {
        "model",      "#batch",    "#stages", "#chunks",         "schedule",  "recompute",    "balance",
        "#images/s",  "#spread %", "#idle %", "#planned idle %", "#peak GiB", "#planned GiB", "#largest GiB",
        "#published", "hardware",  NULL};
    static const char *const refused_columns[] = {"#stages",   "#chunks", "schedule",
                                                  "recompute", "reason",  NULL};
    cvy_table_begin(document, "Pipelines", PIPELINE_NOTE, columns);
    for (Piped piped = {0}; next_piped(set, &piped);) {
        if (piped.layout)
            add_row(document, &piped);
        if (cvy_json_get(piped.source, "published_images_per_second"))
            cvy_table_note(document, PIPELINE_NOTE
                           " Published rates are torchgpipe's on Tesla P40s,\n"
                           "always with gpipe and recomputation by stage, whatever the row's own schedule.");
    }
    cvy_table_begin(document, "Pipelines that did not run", NULL, refused_columns);
    for (Piped piped = {0}; next_piped(set, &piped);)
        if (cvy_json_get(piped.source, "error"))
            cvy_table_row(document, "%.0f %.0f %s %s %s", cvy_json_get_number(piped.config, "stages", NAN),
                          cvy_json_get_number(piped.config, "chunks", NAN), describe(&piped).schedule,
                          describe(&piped).recompute, cvy_json_get_string(piped.source, "error", "?"));
}

static const char *const turn_kinds[] = {"forward", "backward", "weight gradients"};

/* Stages of odd laps are paler. */
static void write_turn(FILE *stream, const JsonValue *turn, int64_t lanes) {
    int64_t worker = cvy_json_get_integer(turn, "worker", -1), stage = cvy_json_get_integer(turn, "stage", 0);
    long long chunk = cvy_json_get_integer(turn, "chunk", 0);
    double begin = cvy_json_get_number(turn, "begin", NAN), end = cvy_json_get_number(turn, "end", NAN);
    int kind = CVY_COUNT_OF(turn_kinds) - 1;
    while (kind > 0 && strcmp(turn_kinds[kind], cvy_json_get_string(turn, "kind", "")) != 0)
        kind--;
    if (worker < 0 || worker >= lanes || !(begin >= 0 && begin <= end && end <= 1))
        return;
    double x = LANES_LEFT + LANES_WIDTH * begin, width = LANES_WIDTH * (end - begin);
    int y = 2 + LANE_PITCH * (int)worker;
    fprintf(stream,
            "<g class=\"c%d\"><title>%s, stage %lld, chunk %lld</title><rect x=\"%.2f\" y=\"%d\" "
            "width=\"%.2f\" height=\"18\" "
            "fill-opacity=\"%s\" stroke=\"#fff\" stroke-width=\"%.2f\"/>",
            kind, turn_kinds[kind], (long long)stage, chunk, x, y, width, stage / lanes % 2 ? ".3" : ".6",
            fmin(1, width / 8));
    if (width >= (chunk < 10 ? 7 : 14))
        fprintf(stream, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%lld</text>", x + width / 2, y + 13,
                chunk);
    fputs("</g>\n", stream);
}

static void write_timeline(FILE *stream, const Piped *piped, const JsonValue *turns, int64_t lanes) {
    char title[320];
    snprintf(title, sizeof title, "%s of %.64s, %.0f chunks, recompute %s: planned, %.1f%% idle",
             describe(piped).schedule, setting(piped, "model", "?"),
             cvy_json_get_number(piped->layout, "chunks", NAN), describe(piped).recompute,
             100 * cvy_json_get_number(piped->layout, "idle_share", NAN));
    fputs("<figure><figcaption>", stream);
    cvy_write_escaped(stream, title);
    fprintf(stream,
            "</figcaption>\n<svg viewBox=\"0 0 540 %d\" role=\"img\" aria-label=\"Timeline of a step\">\n",
            LANE_PITCH * (int)lanes + 4);
    for (int lane = 0; lane < lanes; lane++)
        fprintf(stream, "<text x=\"0\" y=\"%d\">worker %d</text>\n", 15 + LANE_PITCH * lane, lane);
    for (int64_t i = 0; i < turns->count; i++)
        write_turn(stream, &turns->items[i], lanes);
    fputs("</svg><ul>", stream);
    for (int kind = 0; kind < CVY_COUNT_OF(turn_kinds); kind++)
        fprintf(stream, "<li><i class=\"c%d\"></i>%s</li>", kind, turn_kinds[kind]);
    fputs("<li>Numbers are chunks; a worker's second stage is paler.</li></ul></figure>\n", stream);
}

void cvy_plot_timelines(FILE *stream, const RecordSet *set) {
    int count = 0;
    for (Piped piped = {0}; next_piped(set, &piped);) {
        const JsonValue *turns = cvy_record_list(piped.layout, "timeline");
        int64_t lanes = cvy_record_list(piped.layout, "stages")->count;
        if (turns->count > 0 && lanes > 0 && lanes <= MOST_LANES && count++ < MOST_TIMELINES)
            write_timeline(stream, &piped, turns, lanes);
    }
    if (count > MOST_TIMELINES)
        fprintf(stream, "<p>%d more timelines are not drawn.</p>\n", count - MOST_TIMELINES);
}
