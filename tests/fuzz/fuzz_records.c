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
    cvy_verdict_release(&verdict);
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
    /* The same text is tried as a list of hosts, and as a requirement. */
    VerdictRules rules = {.tolerance = 0.05, .expected_nodes = 3, .expects_fabric = true};
    cvy_requirement_parse("memory>=1GiB", &rules.requirements, NULL);
    if (cvy_requirement_parse(text, &rules.requirements, NULL) == CONVOY_OK)
        rules.requirements.items[1].place[0] = '\0';
    if (cvy_hosts_expand("hosts", text, &rules.expected_hosts, NULL) != CONVOY_OK ||
        rules.expected_hosts.count > 100)
        rules.expected_hosts.count = 0;
    report(&set, &rules, stream);
    report(&set, &(VerdictRules){.baseline = &set, .expected_devices = 2}, stream);
    cvy_baseline_screen(&set, 0.05, NULL);
    free(rules.requirements.items);
    free(rules.expected_hosts.items);
    cvy_records_release(&set);
    fclose(stream);
    free(text);
    return 0;
}
