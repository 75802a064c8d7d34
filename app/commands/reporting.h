/* What `report` and `suite node` share: the flags of a verdict, and the way from records to output. */
#pragma once

#include "frame/command.h"
#include "report/verdict.h"

#define CVY_VERDICT_FLAGS                                                                                    \
    {"baseline", "PATH", "A record, or a folder of them, to judge against"},                                 \
        {"tolerance", "PERCENT", "How much slower a case may be, beyond the measured spread [5]"}, {         \
        "expect-devices", "N", "Fail a node that has fewer devices"                                          \
    }

typedef enum { REPORT_TEXT, REPORT_MARKDOWN, REPORT_CSV, REPORT_HTML } ReportFormat;

/* A zeroed one is ready. */
typedef struct {
    RecordSet records, baseline;
    VerdictRules rules;
} Reporting;

/* Reads the flags above, and loads the baseline. */
convoy_status cvy_reporting_start(Invocation *call, Reporting *reporting, convoy_error *err);
/* Judges the records, and writes the report in `format` to the file `out`, or to stdout if that is NULL. */
convoy_status cvy_reporting_finish(Invocation *call, const Reporting *reporting, ReportFormat format,
                                   const char *out, convoy_error *err);
void cvy_reporting_release(Reporting *reporting);
