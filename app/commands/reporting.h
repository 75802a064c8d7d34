/* What `report` and the suites with a verdict share: the flags of a verdict, and the way from records to
 * output. */
#pragma once

#include "frame/command.h"
#include "verdict/verdict.h"

/* clang-format off */
#define CVY_VERDICT_FLAGS \
    {"baseline", "PATH", "A record, or a folder of them, to judge against"}, \
    {"tolerance", "PERCENT", "How much slower a case may be, beyond the measured spread [5]"}, \
    {"require", "'KEY>=VALUE'", "A floor or ceiling, such as 'memory_bandwidth>=1500'; may be repeated"}, \
    {"require-file", "FILE", "Requirements, one a line"}
#define CVY_DEVICES_FLAG {"expect-devices", "N", "Fail a node that has fewer devices"}
/* clang-format on */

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
/* For a suite: saves the open record as --out/NAME.json if that was given, judges it, and prints the report.
 */
convoy_status cvy_reporting_conclude(Invocation *call, Reporting *reporting, const char *name,
                                     convoy_error *err);
void cvy_reporting_release(Reporting *reporting);
