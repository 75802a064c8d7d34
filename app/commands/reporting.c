#include "commands/reporting.h"

#include <stdlib.h>
#include <string.h>

#include "io/file.h"
#include "records/record.h"
#include "report/document.h"
#include "report/fleet.h"

static void warn_of_left_out(Invocation *call, const RecordSet *set) {
    for (int64_t i = 0; i < set->left_out.count; i++)
        cvy_warn(&call->console, "%s", set->left_out.items[i]);
}

static bool has_measurements(const RecordSet *set) {
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        if (record->cases.count > 0 || record->kind == RECORD_FABRIC)
            return true;
    return false;
}

static convoy_status read_tolerance(const Invocation *call, double *tolerance, convoy_error *err) {
    const char *text = cvy_flag_text(call, "tolerance");
    char *end;
    double percent = strtod(text ? text : "5", &end);
    /* 0.05 could be meant either way. */
    bool is_unclear = !*end && percent > 0 && percent < 1;
    if ((*end && strcmp(end, "%") != 0) || end == text || !(percent >= 0 && percent <= 100) || is_unclear)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--tolerance takes a percentage from 0 to 100, such as 5 or 0.5%%, not '%s'", text);
    *tolerance = percent / 100;
    return CONVOY_OK;
}

static convoy_status read_rules(const Invocation *call, VerdictRules *rules, convoy_error *err) {
    CVY_TRY(read_tolerance(call, &rules->tolerance, err));
    CVY_TRY(cvy_flag_integer(call, "expect-devices", 1, 1024, &rules->expected_devices, err));
    CVY_TRY(cvy_flag_integer(call, "expect-nodes", 1, MOST_HOSTS, &rules->expected_nodes, err));
    rules->expects_fabric = cvy_flag_text(call, "expect-fabric") != NULL;
    for (int64_t i = 0; i < call->flags.count; i++) {
        const GivenFlag *flag = &call->flags.items[i];
        if (strcmp(flag->name, "require") == 0)
            CVY_TRY(cvy_requirement_parse(flag->value, &rules->requirements, err));
        else if (strcmp(flag->name, "require-file") == 0)
            CVY_TRY(cvy_requirements_read(flag->value, &rules->requirements, err));
        else if (strcmp(flag->name, "expect-hosts") == 0)
            CVY_TRY(cvy_hosts_expand(flag->name, flag->value, &rules->expected_hosts, err));
    }
    return CONVOY_OK;
}

convoy_status cvy_reporting_start(Invocation *call, Reporting *reporting, convoy_error *err) {
    CVY_TRY(read_rules(call, &reporting->rules, err));
    const char *path = cvy_flag_text(call, "baseline");
    RecordSet *baseline = &reporting->baseline;
    if (!path)
        return CONVOY_OK;
    CVY_TRY(cvy_records_load(baseline, path, err));
    CVY_TRY(cvy_baseline_screen(baseline, reporting->rules.tolerance, err));
    if (!has_measurements(baseline))
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT, "the baseline %s holds no usable record of bench or a suite%s%s", path,
            baseline->left_out.count > 0 ? "; " : "",
            baseline->left_out.count > 0 ? baseline->left_out.items[baseline->left_out.count - 1] : "");
    warn_of_left_out(call, baseline);
    reporting->rules.baseline = baseline;
    return CONVOY_OK;
}

static void write_document(FILE *stream, ReportFormat format, const Document *document, const RecordSet *set,
                           const Verdict *verdict) {
    if (format == REPORT_HTML)
        cvy_write_html(stream, document, set, verdict);
    else if (format == REPORT_MARKDOWN)
        cvy_write_markdown(stream, document);
    else if (format == REPORT_CSV)
        cvy_write_csv(stream, document);
    else
        cvy_write_text(stream, document);
}

static convoy_status write_report(Invocation *call, const RecordSet *set, const Verdict *verdict,
                                  ReportFormat format, const char *out, convoy_error *err) {
    Document document = {0};
    cvy_document_fill(&document, set, verdict);
    convoy_status status = document.out_of_memory ? CVY_OUT_OF_MEMORY(err) : CONVOY_OK;
    bool prints = !out && !call->console.json && call->console.rank == 0;
    if (status == CONVOY_OK && prints)
        write_document(call->console.results, format, &document, set, verdict);
    AtomicFile file = {0};
    if (status == CONVOY_OK && out)
        status = cvy_atomic_open(out, &file, err);
    if (status == CONVOY_OK && out) {
        write_document(file.stream, format, &document, set, verdict);
        status = cvy_atomic_commit(&file, err);
    }
    cvy_document_release(&document);
    return status;
}

/* The reasons also go to stderr, where they show whatever becomes of the report. */
static void announce(Invocation *call, const Verdict *verdict) {
    cvy_verdict_record(&call->result, verdict);
    call->verdict_failed = !verdict->is_accepted;
    fflush(call->console.results);
    for (int64_t i = 0; !verdict->is_accepted && i < verdict->findings.count; i++) {
        const Finding *finding = &verdict->findings.items[i];
        if (finding->outcome > FINDING_PASS)
            cvy_warn(&call->console, "%s %s: %s", finding->host->name,
                     finding->outcome == FINDING_FAIL ? "fails" : "is inconclusive", finding->text);
    }
    cvy_note(&call->console, "%s", cvy_verdict_headline(verdict).text);
}

convoy_status cvy_reporting_finish(Invocation *call, const Reporting *reporting, ReportFormat format,
                                   const char *out, convoy_error *err) {
    const RecordSet *set = &reporting->records;
    const VerdictRules *rules = &reporting->rules;
    warn_of_left_out(call, set);
    Verdict verdict;
    convoy_status status = cvy_verdict_judge(set, rules, &verdict, err);
    if (status == CONVOY_OK && !verdict.is_given && set->records.count == 0)
        status = CVY_FAIL(err, CONVOY_ERROR_INPUT,
                          "found no usable record; bench and the suites write them into --out DIR");
    if (status == CONVOY_OK && !verdict.is_given &&
        (rules->baseline || rules->expected_devices || rules->requirements.count > 0))
        status = CVY_FAIL(err, CONVOY_ERROR_INPUT,
                          "found no record to judge; `convoy suite node --out DIR` makes one");
    if (status == CONVOY_OK)
        status = write_report(call, set, &verdict, format, out, err);
    if (status == CONVOY_OK && verdict.is_given)
        announce(call, &verdict);
    cvy_verdict_release(&verdict);
    return status;
}

convoy_status cvy_reporting_conclude(Invocation *call, Reporting *reporting, const char *name,
                                     convoy_error *err) {
    const char *out = cvy_flag_text(call, "out");
    convoy_error unsaved = {0};
    if (out)
        cvy_record_save(&call->result, out, name, &unsaved);
    char *text;
    CVY_TRY(cvy_record_text(&call->result, &text, err));
    convoy_status status = cvy_records_parse(&reporting->records, "this run", text, err);
    free(text);
    CVY_TRY(status);
    CVY_TRY(cvy_reporting_finish(call, reporting, REPORT_TEXT, NULL, err));
    *err = unsaved;
    return unsaved.status;
}

void cvy_reporting_release(Reporting *reporting) {
    free(reporting->rules.requirements.items);
    free(reporting->rules.expected_hosts.items);
    cvy_records_release(&reporting->records);
    cvy_records_release(&reporting->baseline);
}
