/* Any text is either refused as a record, or can be judged and written in every format. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/target.h"
#include "report/document.h"

static void report(const RecordSet *set, const VerdictRules *rules, FILE *stream) {
    Verdict verdict;
    Document document = {0};
    if (cvy_verdict_judge(set, rules, &verdict, NULL) != CONVOY_OK)
        abort();
    cvy_document_fill(&document, set, &verdict);
    cvy_write_text(stream, &document);
    cvy_write_markdown(stream, &document);
    cvy_write_csv(stream, &document);
    cvy_write_html(stream, &document, set, &verdict);
    cvy_document_release(&document);
    free(verdict.findings.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    FILE *stream = fopen("/dev/null", "w");
    if (!text || !stream)
        abort();
    RecordSet set = {0};
    cvy_records_parse(&set, "first.json", text, NULL);
    cvy_records_parse(&set, "second.json", text, NULL);
    cvy_records_parse(&set, "run/metrics.jsonl", text, NULL);
    report(&set, &(VerdictRules){.tolerance = 0.05, .expected_hosts = "g01,g02"}, stream);
    report(&set, &(VerdictRules){.baseline = &set, .expected_devices = 2}, stream);
    cvy_records_release(&set);
    fclose(stream);
    free(text);
    return 0;
}
