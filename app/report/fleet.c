#include "report/fleet.h"

#include <inttypes.h>
#include <math.h>

#include "report/svg.h"

enum { MOST_HOSTS_IN_ANSWER = 12, MOST_REASONS_IN_ANSWER = 2 };

/* The page's only script. It moves rows, and reads no text as markup. */
static const char sorter[] =
    "<script>for(const h of document.querySelectorAll('#nodes th'))h.onclick=()=>{\n"
    "const sign=h.ariaSort=='ascending'?-1:1,body=h.closest('table').tBodies[0],\n"
    "key=r=>r.cells[h.cellIndex].dataset.key??r.cells[h.cellIndex].textContent,\n"
    "words=new Intl.Collator('en',{numeric:true}).compare;\n"
    "for(const other of h.parentNode.cells)other.ariaSort=null;\n"
    "h.ariaSort=sign>0?'ascending':'descending';\n"
    "const rows=[...body.rows].sort((a,b)=>sign*(h.className?key(a)-key(b):words(key(a),key(b))));\n"
    "body.replaceChildren();body.append(...rows)}</script>\n";

Headline cvy_verdict_headline(const Verdict *verdict) {
    static const char *const words[OUTCOME_COUNT] = {"", "passed", "inconclusive", "FAILED"};
    const int64_t *counts = verdict->counts;
    Headline headline;
    snprintf(headline.text, sizeof headline.text,
             "Verdict: %s. Of %" PRId64 " node%s, %" PRId64 " passed, %" PRId64 " failed and %" PRId64
             " %s inconclusive.",
             words[verdict->outcome], verdict->hosts.count, verdict->hosts.count == 1 ? "" : "s",
             counts[FINDING_PASS], counts[FINDING_FAIL], counts[FINDING_INCONCLUSIVE],
             counts[FINDING_INCONCLUSIVE] == 1 ? "is" : "are");
    return headline;
}

static void write_reasons(FILE *stream, const Verdict *verdict) {
    int64_t troubled = verdict->counts[FINDING_FAIL] + verdict->counts[FINDING_INCONCLUSIVE];
    fputs("<dl>", stream);
    for (int64_t i = 0; i < troubled && i < MOST_HOSTS_IN_ANSWER; i++) {
        const HostVerdict *host = verdict->hosts.items[i];
        const Finding *findings = verdict->findings.items + host->first_finding;
        fprintf(stream, "<dt class=\"%s\">", cvy_outcome_name(host->outcome));
        cvy_write_escaped(stream, host->name);
        fprintf(stream, "%s</dt><dd>", host->outcome == FINDING_FAIL ? " fails" : " is inconclusive");
        int count = 0;
        for (; count < host->finding_count && findings[count].outcome == host->outcome; count++)
            if (count < MOST_REASONS_IN_ANSWER) {
                fputs(count ? "<br/>" : "", stream);
                cvy_write_escaped(stream, findings[count].text);
            }
        if (count > MOST_REASONS_IN_ANSWER)
            fprintf(stream, " <small>(and %d more in the table)</small>", count - MOST_REASONS_IN_ANSWER);
        fputs("</dd>\n", stream);
    }
    fputs("</dl>\n", stream);
    if (troubled > MOST_HOSTS_IN_ANSWER)
        fprintf(stream, "<p>The table has the %" PRId64 " other nodes that did not pass.</p>\n",
                troubled - MOST_HOSTS_IN_ANSWER);
}

static void write_number_cell(FILE *stream, double value, int decimals) {
    if (isfinite(value))
        fprintf(stream, "<td class=\"n\">%.*f</td>", decimals, value);
    else
        fputs("<td></td>", stream);
}

static void write_findings_cell(FILE *stream, const Finding *findings, int64_t count) {
    fputs(count > 1 ? "<td><details><summary>" : "<td>", stream);
    for (int64_t i = 0; i < count; i++) {
        if (i > 0)
            fprintf(stream, "%s<b class=\"%s\">%s</b> ", i == 1 ? "</summary>" : "<br/>",
                    cvy_outcome_name(findings[i].outcome), cvy_outcome_name(findings[i].outcome));
        cvy_write_escaped(stream, findings[i].text);
    }
    fputs(count > 1 ? "</details></td>" : "</td>", stream);
}

static void write_node(FILE *stream, const Verdict *verdict, const HostVerdict *host) {
    const Record *record = host->record;
    double best_rate = NAN;
    for (int64_t i = 0; record && i < record->cases.count; i++)
        best_rate = fmax(best_rate, record->cases.items[i].rate);
    fputs("<tr><td>", stream);
    cvy_write_escaped(stream, host->name);
    fprintf(stream, "</td><td data-key=\"%d\"><b class=\"%s\">%s</b></td>", FINDING_FAIL - (int)host->outcome,
            cvy_outcome_name(host->outcome), cvy_outcome_name(host->outcome));
    write_number_cell(stream, 100 * host->slowest, 1);
    write_number_cell(stream, best_rate, 1);
    write_number_cell(
        stream,
        100 * cvy_json_get_number(cvy_json_get(record ? record->json : NULL, "endurance"), "drift", NAN), 1);
    fputs("<td>", stream);
    cvy_write_escaped(stream, record ? record->hardware : "");
    fputs("</td>", stream);
    write_findings_cell(stream, verdict->findings.items + host->first_finding, host->finding_count);
    fputs("</tr>\n", stream);
}

void cvy_write_answer(FILE *stream, const Verdict *verdict) {
    if (!verdict->is_given)
        return;
    fprintf(stream, "<section><h2 id=\"answer\" class=\"%s\">%s</h2>\n", cvy_outcome_name(verdict->outcome),
            cvy_verdict_headline(verdict).text);
    write_reasons(stream, verdict);
    fputs("</section>\n<section><h2>Nodes</h2><div class=\"scroll\"><table "
          "id=\"nodes\"><thead><tr><th>host</th><th>outcome</th>"
          "<th class=\"n\">slowest case, % of expected</th><th class=\"n\">best images/s</th><th "
          "class=\"n\">drift %</th>"
          "<th>hardware</th><th>findings</th></tr></thead><tbody>\n",
          stream);
    for (int64_t i = 0; i < verdict->hosts.count; i++)
        write_node(stream, verdict, verdict->hosts.items[i]);
    fprintf(stream,
            "</tbody></table></div><p>Worst first. A click on a heading sorts by it.</p>\n%s</section>\n",
            sorter);
}
