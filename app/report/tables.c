/* The tables of a report. */
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "report/document.h"
#include "report/fleet.h"
#include "report/network_tables.h"
#include "report/pipelines.h"

/* From imagenet/ of aistabci/abci2.0benchmark at 6fa8fbe. */
static const struct {
    const char *hardware, *precision;
    int devices, batch;
    double rate;
} abci[] = {
    {"NVIDIA A100", "tf32", 1, 256, 771.79},  {"NVIDIA A100", "tf32", 4, 256, 3160.13},
    {"NVIDIA A100", "tf32", 8, 256, 6102.28}, {"NVIDIA V100", "fp32", 1, 128, 367.07},
    {"NVIDIA V100", "fp32", 4, 128, 1446.99}, {"NVIDIA A100", "fp16", 1, 256, 1251.82},
    {"NVIDIA A100", "fp16", 4, 256, 4638.79}, {"NVIDIA A100", "fp16", 8, 256, 8856.24},
    {"NVIDIA V100", "fp16", 1, 256, 804.69},  {"NVIDIA V100", "fp16", 4, 256, 3243.58},
};

static const char abci_note[] = "Published rows are ABCI's (aistabci/abci2.0benchmark): NVIDIA's PyTorch "
                                "ResNet-50 in NCHW, 100 iterations on\n"
                                "JPEGs. They are a mean of per-iteration rates, without the wait for data "
                                "and with no warm-up. Measured rows\n"
                                "are images over wall time after a warm-up, waiting included.";

static const char tensorpack_note[] = "Published rates are tensorpack's (tensorpack/benchmarks, "
                                      "ResNet-MultiGPU): single runs with TensorFlow on\n"
                                      "Tesla P100s (2017) or V100s (2019), whose replicated mode sums "
                                      "gradients. The others are measured medians.";

static void add_verdict(Document *document, const Verdict *verdict) {
    static const char *const columns[] = {"result", "host", "record", "finding", NULL};
    snprintf(document->headline, sizeof document->headline, "%s", cvy_verdict_headline(verdict).text);
    cvy_table_begin(document, document->headline, NULL, columns);
    for (int64_t i = 0; i < verdict->findings.count; i++) {
        const Finding *finding = &verdict->findings.items[i];
        cvy_table_row(document, "%s %s %s %s",
                      finding->outcome == FINDING_FAIL ? "FAIL" : cvy_outcome_name(finding->outcome),
                      finding->host->name, finding->record ? finding->record->path : "", finding->text);
    }
}

static const char *input_name(const Case *timed) {
    return strcmp(timed->input, "gpu") == 0 ? "synthetic" : timed->input;
}

static void add_rate_row(Document *document, const Record *record, const Case *timed, const char *basis) {
    cvy_table_row(document, "%s %.0f %.2f %.1f %.1f %s %s %.0f %s %s %s %s", record->hardware,
                  (double)timed->replicas, timed->rate, 100 * timed->spread,
                  100 * cvy_case_efficiency(record, timed), timed->precision, record->model,
                  (double)timed->batch, input_name(timed), record->host, timed->error ? "failed" : basis,
                  cvy_pipeline_label(record).text);
}

static bool is_mixed(const char *precision) {
    return strcmp(precision, "fp32") != 0 && strcmp(precision, "tf32") != 0;
}

static bool is_abci_work(const Record *record, const Case *timed, int row) {
    return strcmp(record->model, "resnet50") == 0 &&
           cvy_json_get_integer(cvy_json_get(record->json, "config"), "image_size", 224) == 224 &&
           strcmp(timed->input, "real") == 0 && strcmp(timed->precision, abci[row].precision) == 0 &&
           timed->batch == abci[row].batch && timed->replicas == abci[row].devices;
}

static void add_rates(Document *document, const RecordSet *set, bool mixed) {
    static const char *const columns[] = {"hardware",  "#count",   "#images/s", "#spread %", "#efficiency %",
                                          "precision", "model",    "#batch",    "input",     "host",
                                          "basis",     "pipeline", NULL};
    cvy_table_begin(document,
                    mixed ? "Images per second, mixed precision" : "Images per second, fp32 and tf32", NULL,
                    columns);
    bool has_same_work[CVY_COUNT_OF(abci)] = {false};
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        for (int64_t i = 0; record->kind != RECORD_SCALING && i < record->cases.count; i++) {
            const Case *timed = &record->cases.items[i];
            if (is_mixed(timed->precision) != mixed || timed->first_device > 0)
                continue;
            add_rate_row(document, record, timed, "measured");
            for (int row = 0; row < CVY_COUNT_OF(abci); row++)
                has_same_work[row] |= is_abci_work(record, timed, row);
        }
    for (int i = 0; i < CVY_COUNT_OF(abci); i++) {
        if (!has_same_work[i])
            continue;
        cvy_table_note(document, abci_note);
        Record published = {RECORD_BENCH, .host = "ABCI", .hardware = abci[i].hardware, .model = "resnet50"};
        Case timed = {.precision = abci[i].precision,
                      .input = "real",
                      .batch = abci[i].batch,
                      .replicas = abci[i].devices,
                      .rate = abci[i].rate,
                      .spread = NAN};
        add_rate_row(document, &published, &timed, "published");
    }
}

static void add_devices(Document *document, const RecordSet *set) {
    static const char *const columns[] = {"host", "case", "#images/s", "#spread %", NULL};
    cvy_table_begin(document, "Each device alone", NULL, columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        for (int64_t i = 0; record->kind == RECORD_NODE && i < record->cases.count; i++) {
            const Case *timed = &record->cases.items[i];
            if (timed->replicas > 1)
                continue;
            cvy_table_row(document, "%s %s %.2f %.1f", record->host, timed->name, timed->rate,
                          100 * timed->spread);
        }
}

static void add_probes(Document *document, const RecordSet *set) {
    static const char *const columns[] = {"host", "probe", "#value", "unit", NULL};
    cvy_table_begin(document, "Probes", NULL, columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        const JsonValue *probes = cvy_record_list(record->json, "probes");
        for (int64_t i = 0; i < probes->count; i++) {
            cvy_table_row(document, "%s %s %.1f %s", record->host,
                          cvy_json_get_string(&probes->items[i], "name", ""),
                          cvy_json_get_number(&probes->items[i], "value", NAN),
                          cvy_json_get_string(&probes->items[i], "unit", ""));
        }
    }
}

/* The strategy table has the cases of a record's first input; the input table those of records with several.
 */
static bool belongs(const Record *record, const Case *timed, bool by_input) {
    bool has_several = false;
    for (int64_t i = 1; i < record->cases.count; i++)
        has_several |= strcmp(record->cases.items[i].input, record->cases.items[0].input) != 0;
    return by_input ? has_several : strcmp(timed->input, record->cases.items[0].input) == 0;
}

static void add_scaling(Document *document, const RecordSet *set, bool by_input) {
    static const char *const columns[] = {
        "strategy",  "input",         "precision", "#batch",        "fused",      "#count",   "#images/s",
        "#spread %", "#efficiency %", "#comm %",   "#input wait %", "#published", "hardware", "model",
        "basis",     "pipeline",      NULL};
    cvy_table_begin(document, by_input ? "Input locations" : "Update strategies", NULL, columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        for (int64_t i = 0; record->kind == RECORD_SCALING && i < record->cases.count; i++) {
            const Case *timed = &record->cases.items[i];
            if (!belongs(record, timed, by_input))
                continue;
            cvy_table_row(document, "%s %s %s %.0f %s %.0f %.2f %.1f %.1f %.1f %.1f %.0f %s %s %s %s",
                          timed->strategy, timed->input, timed->precision, (double)timed->batch,
                          timed->no_fuse ? "no" : "yes", (double)timed->replicas, timed->rate,
                          100 * timed->spread, 100 * cvy_case_efficiency(record, timed),
                          100 * timed->communication_share, 100 * timed->input_share, timed->published_rate,
                          record->hardware, record->model, timed->error ? "failed" : "measured",
                          cvy_pipeline_label(record).text);
            if (timed->published_rate > 0)
                cvy_table_note(document, tensorpack_note);
        }
}

static void add_memory_row(Document *document, const JsonValue *experiment, const JsonValue *row) {
    const JsonValue *model = cvy_json_get(row, "model_bytes"),
                    *activations = cvy_json_get(row, "activation_bytes");
    const JsonValue *out_of_memory = cvy_json_get(row, "out_of_memory");
    bool is_out = out_of_memory && out_of_memory->boolean;
    int64_t chunks = cvy_json_get_integer(cvy_json_get(row, "measurement"), "chunks", 0);
    char basis[96];
    int used = snprintf(basis, sizeof basis, "%.20s%s", cvy_json_get_string(activations, "basis", "?"),
                        is_out ? ": out of memory" : "");
    if (strcmp(basis, "measured") == 0 && chunks > 0 && chunks < cvy_json_get_integer(row, "chunks", 0))
        snprintf(basis + used, sizeof basis - (size_t)used, " with %d chunks", (int)chunks);
    cvy_table_row(document, "%s %s %.0f %.0f %.2f %s %.2f %s %s",
                  cvy_json_get_string(experiment, "name", "?"), cvy_json_get_string(row, "source", "?"),
                  !cvy_json_get(row, "schedule") ? 224 : cvy_json_get_number(experiment, "image_size", NAN),
                  cvy_json_get_number(cvy_json_get(row, "parameters"), "value", NAN),
                  cvy_json_get_number(model, "value", NAN) / 0x1p30, cvy_json_get_string(model, "basis", "?"),
                  is_out ? NAN : cvy_json_get_number(activations, "value", NAN) / 0x1p30, basis,
                  cvy_json_get_string(row, "device", "?"));
}

static void add_memory(Document *document, const RecordSet *set) {
    static const char *const columns[] = {"experiment", "source",      "#pixels",          "#parameters",
                                          "#model GiB", "model basis", "#activations GiB", "basis",
                                          "hardware",   NULL};
    cvy_table_begin(
        document, "AmoebaNet-D memory",
        "Published rows are from the GPipe paper (arXiv 1811.06965; its GB converted) and from torchgpipe's\n"
        "benchmarks, which count what PyTorch's allocator reserves. Measured rows count the whole process.",
        columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        const JsonValue *experiments = cvy_record_list(record->json, "experiments");
        for (int64_t i = 0; i < experiments->count; i++) {
            const JsonValue *rows = cvy_record_list(&experiments->items[i], "rows");
            for (int64_t row = 0; row < rows->count; row++)
                add_memory_row(document, &experiments->items[i], &rows->items[row]);
        }
    }
}

static void add_plans(Document *document, const RecordSet *set) {
    static const char *const columns[] = {"record",           "model", "#stage", "#layers", "#model GiB",
                                          "#activations GiB", "basis", NULL};
    cvy_table_begin(document, "Plans", NULL, columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        const JsonValue *stages = cvy_record_list(record->json, "stages");
        for (int64_t i = 0; i < stages->count; i++) {
            cvy_table_row(document, "%s %s %.0f %.0f %.2f %.2f %s", record->path, record->model, (double)i,
                          cvy_json_get_number(&stages->items[i], "layers", NAN),
                          cvy_json_get_number(&stages->items[i], "model_bytes", NAN) / 0x1p30,
                          cvy_json_get_number(&stages->items[i], "activation_bytes", NAN) / 0x1p30,
                          "planned");
        }
    }
}

static Point last_point(const Curve *curve) {
    return curve->count > 0 ? curve->items[curve->count - 1] : (Point){NAN, NAN};
}

static void add_training(Document *document, const RecordSet *set) {
    static const char *const columns[] = {"record", "#steps", "#loss", "#validation loss", "#top-1 %", NULL};
    cvy_table_begin(document, "Training runs", NULL, columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        if (record->kind != RECORD_METRICS)
            continue;
        cvy_table_row(document, "%s %.0f %.4f %.4f %.2f", record->path, last_point(&record->training_loss).x,
                      last_point(&record->training_loss).y, last_point(&record->validation_loss).y,
                      100 * last_point(&record->validation_top1).y);
    }
}

static void add_classes(Document *document, const RecordSet *set) {
    static const char *const columns[] = {"record",       "class", "#images", "#top-1 %",
                                          "#precision %", "#F1",   NULL};
    cvy_table_begin(document, "Accuracy by class", NULL, columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        const JsonValue *classes = cvy_record_list(record->json, "classes");
        for (int64_t i = 0; i < classes->count; i++) {
            double images = cvy_json_get_number(&classes->items[i], "images", 0);
            if (images == 0)
                continue;
            cvy_table_row(document, "%s %s %.0f %.2f %.2f %.4f", record->path,
                          cvy_json_get_string(&classes->items[i], "name", "?"), images,
                          100 * cvy_json_get_number(&classes->items[i], "correct", NAN) / images,
                          100 * cvy_json_get_number(&classes->items[i], "precision", NAN),
                          cvy_json_get_number(&classes->items[i], "f1", NAN));
        }
    }
}

static void add_systems(Document *document, const RecordSet *set) {
    static const char *const columns[] = {"record", "time", "host", "#cores", "system", NULL};
    cvy_table_begin(document, "Systems", NULL, columns);
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        const JsonValue *system = cvy_json_get(record->json, "system"),
                        *facts = cvy_json_get(system, "facts");
        if (!system)
            continue;
        char text[2048];
        snprintf(text, sizeof text, "convoy %s; %s; %s; %s",
                 cvy_json_get_string(record->json, "convoy_version", "?"),
                 cvy_json_get_string(system, "processor", "?"), cvy_json_get_string(system, "isa", "?"),
                 cvy_json_get_string(system, "os", "?"));
        for (int64_t i = 0; facts && facts->kind == JSON_OBJECT && i < facts->count; i++)
            if (facts->items[i].kind == JSON_STRING)
                snprintf(text + strlen(text), sizeof text - strlen(text), "; %s %s", facts->items[i].key,
                         facts->items[i].string);
        cvy_table_row(document, "%s %s %s %.0f %s", record->path,
                      cvy_json_get_string(record->json, "time", ""), record->host,
                      cvy_json_get_number(system, "cores", NAN), text);
    }
}

void cvy_document_fill(Document *document, const RecordSet *set, const Verdict *verdict) {
    static const char *const left_out_columns[] = {"finding", NULL};
    add_verdict(document, verdict);
    add_rates(document, set, false);
    add_rates(document, set, true);
    add_devices(document, set);
    add_probes(document, set);
    cvy_add_network_tables(document, set);
    add_scaling(document, set, false);
    add_scaling(document, set, true);
    cvy_add_pipeline_tables(document, set);
    add_memory(document, set);
    add_plans(document, set);
    add_training(document, set);
    add_classes(document, set);
    add_systems(document, set);
    cvy_table_begin(document, "Left out", NULL, left_out_columns);
    for (int64_t i = 0; i < set->left_out.count; i++)
        cvy_table_row(document, "%s", set->left_out.items[i]);
}
