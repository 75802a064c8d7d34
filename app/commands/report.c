#include <string.h>

#include "commands/reporting.h"
#include "frame/words.h"

static convoy_status report(Invocation *call, Reporting *reporting, convoy_error *err) {
    const char *out = cvy_flag_text(call, "out"), *extension = out ? strrchr(out, '.') : NULL;
    int format;
    CVY_TRY(cvy_flag_choice(call, "format", "text|markdown|csv|html", &format, err));
    if (extension && !cvy_flag_text(call, "format"))
        format = cvy_word_index("|.md|.csv|.html", extension);
    format = format < 0 ? REPORT_TEXT : format;
    if (call->operands.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "report needs records, or folders that hold them");
    CVY_TRY(cvy_reporting_start(call, reporting, err));

    RecordSet *set = &reporting->records;
    for (int64_t i = 0; i < call->operands.count; i++)
        CVY_TRY(cvy_records_load(set, call->operands.items[i], err));

    cvy_json_begin_array(&call->result, "records");
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        cvy_json_put_string(&call->result, NULL, record->path);
    cvy_json_end_array(&call->result);
    cvy_json_begin_array(&call->result, "left_out");
    for (int64_t i = 0; i < set->left_out.count; i++)
        cvy_json_put_string(&call->result, NULL, set->left_out.items[i]);
    cvy_json_end_array(&call->result);
    return cvy_reporting_finish(call, reporting, (ReportFormat)format, out, err);
}

static convoy_status run_report(Invocation *call, convoy_error *err) {
    Reporting reporting = {0};
    convoy_status status = report(call, &reporting, err);
    cvy_reporting_release(&reporting);
    return status;
}

const Command cvy_command_report = {
    .name = "report",
    .operands = "RECORD_OR_FOLDER...",
    .summary = "Turn result records into tables, plots and a verdict",
    .details =
        "It reads the records of bench, the suites, plan and eval, and the metrics of training runs. Nodes\n"
        "are judged against --baseline, or else against the median of those with the same hardware and\n"
        "settings. A verdict other than pass is exit status 3.",
    .example = "convoy report results --baseline accepted --out report.html",
    .flags =
        (const Flag[]){
            {"format", "text|markdown|csv|html", "By default, what the name of --out says, else text"},
            {"out", "FILE", "Write the report there, rather than to stdout"},
            CVY_VERDICT_FLAGS,
            CVY_DEVICES_FLAG,
            {"expect-hosts", "LIST", "Fail these hosts, such as g[001-128],login1, if they have no record"},
            {"expect-nodes", "N", "Fail if fewer nodes have a record"},
            {"expect-fabric", "", "Pass no node that is in no record of `suite fabric`"},
            {NULL}},
    .run = run_report,
};
