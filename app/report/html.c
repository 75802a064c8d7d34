/* The report as one page: the verdict, the plots, then the other tables. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "report/document.h"
#include "report/fleet.h"
#include "report/mistakes.h"
#include "report/pipelines.h"
#include "report/svg.h"

enum { MOST_OPEN_ROWS = 40, MOST_HOSTS_IN_DETAIL = 8 };

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<title>convoy report</title>\n<style>\n"
    "body{font:14px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1160px;margin:0 auto;"
    "padding:16px 24px}\n"
    "h1{font-size:22px;margin:0}h2,figcaption{font-size:16px;font-weight:600;margin:22px 0 6px}\n"
    "section{overflow-x:auto}table{border-collapse:collapse}p,small{color:#566170;font-size:12px}\n"
    "th,td{padding:3px 10px;border-bottom:1px solid #dde2e8;text-align:left;vertical-align:top}\n"
    "th{background:#f2f4f7}.n{text-align:right;font-variant-numeric:tabular-nums}\n"
    ".fail{color:#b3261e}.inconclusive{color:#9a6700}.pass{color:#17703a}.note{color:#566170}#answer{font-"
    "size:20px}\n"
    "dl{display:grid;grid-template-columns:fit-content(30%) 1fr;gap:4px "
    "14px;margin:0}dt{font-weight:600}dd{margin:0}\n"
    "dt,dd{overflow-wrap:anywhere}summary{cursor:pointer}summary h2{display:inline-block;margin:10px 0 6px}\n"
    ".scroll{max-height:460px;overflow:auto}.scroll "
    "th{position:sticky;top:0}#nodes{width:100%;font-size:13px}\n"
    "#nodes th{cursor:pointer}#nodes td:last-child{width:48%}#nodes td:first-child{white-space:nowrap}\n"
    "[aria-sort=ascending]:after{content:' \\25b2'}[aria-sort=descending]:after{content:' \\25bc'}\n"
    ".dots{stroke:#6b7a8c;stroke-width:6;stroke-linecap:round}.dots.many{stroke-width:2.5}.wide{grid-column:"
    "1/-1}\n"
    "polyline.faint{stroke:#aab4c0;stroke-width:1}i.faint{color:#aab4c0}figcaption small{font-weight:400}\n"
    ".plots{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(460px,100%),1fr));gap:0 32px}\n"
    "figure{margin:0}svg text{font-size:11px;fill:#3c4654}.grid{stroke:#dde2e8}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:2}rect,circle{fill:currentColor}\n"
    "polyline.dashed{stroke-dasharray:5 4;stroke-width:1.3}\n"
    "ul{list-style:none;margin:0;padding:0;font-size:12px;display:flex;flex-wrap:wrap;gap:0 14px}\n"
    "i{display:inline-block;width:14px;border-top:8px solid;margin-right:5px}"
    "i.dashed{border-top:2px dashed;vertical-align:middle}\n"
    ".c0{color:#0072b2}.c1{color:#e69f00}.c2{color:#009e73}.c3{color:#cc79a7}\n"
    ".c4{color:#d55e00}.c5{color:#56b4e9}.c6{color:#6b4c9a}.c7{color:#555}\n"
    "</style></head><body>\n<h1>convoy report</h1>\n";

/* A long table starts folded, so that a fleet's thousands of rows hide nothing. */
static void write_table(FILE *stream, const ReportTable *table) {
    if (table->cells.count == 0)
        return;
    int64_t rows = table->cells.count / table->column_count;
    fprintf(stream,
            "<section><details%s><summary><h2>%s</h2> <small>%" PRId64
            " row%s</small></summary>\n<table><tr>",
            rows > MOST_OPEN_ROWS ? "" : " open=\"\"", table->title, rows, rows == 1 ? "" : "s");
    for (int column = 0; column < table->column_count; column++)
        fprintf(stream, "<th%s>%s</th>", cvy_column_is_numeric(table, column) ? " class=\"n\"" : "",
                cvy_column_name(table, column));
    for (int64_t i = 0; i < table->cells.count; i++) {
        int column = (int)(i % table->column_count);
        fprintf(stream, "%s<td%s>", column == 0 ? "</tr>\n<tr>" : "",
                cvy_column_is_numeric(table, column) ? " class=\"n\"" : "");
        cvy_write_escaped(stream, table->cells.items[i]);
        fputs("</td>", stream);
    }
    fputs("</tr></table>\n", stream);
    if (table->note)
        fprintf(stream, "<p>%s</p>\n", table->note);
    fputs("</details></section>\n", stream);
}

enum { MOST_SIZES = 32 };

/* The series that starts at case `first`; 0 if an earlier case belongs to it. */
static int gather_series(const Record *record, int64_t first, Point *points) {
    int count = 0;
    for (int64_t i = 0; i < record->cases.count && count < MOST_SIZES; i++) {
        const Case *timed = &record->cases.items[i];
        if (!(timed->rate > 0) || !cvy_cases_form_series(timed, &record->cases.items[first]))
            continue;
        if (count == 0 && i != first)
            return 0;
        points[count++] = (Point){(double)timed->replicas, timed->rate};
    }
    return count;
}

/* The default input is called "gpu" on any device, which in a label would read as the device. */
static const char *input_label(const Case *timed) {
    return strcmp(timed->input, "gpu") == 0 ? "" : timed->input;
}

/* Speed-up rather than rate, so that every series has the same ideal. */
static void plot_scaling(FILE *stream, const RecordSet *set) {
    LineChart chart = {"Scaling against the ideal", "devices", "rate over that of one device"};
    Point points[MOST_LINES + 1][MOST_SIZES], ideal[2] = {{0, 0}, {0, 0}};
    cvy_chart_add_line(&chart, &(Line){"ideal", ideal, 2, 7, true});
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        for (int64_t i = 0; i < record->cases.count; i++) {
            const Case *timed = &record->cases.items[i];
            Point *series = points[chart.count];
            Line line = {
                .points = series, .count = gather_series(record, i, series), .colour = chart.count - 1};
            if (line.count < 2)
                continue;
            for (int size = 0; size < line.count; size++) {
                series[size].y /= timed->rate / (double)timed->replicas;
                ideal[1].x = ideal[1].y = fmax(ideal[1].x, series[size].x);
            }
            snprintf(line.label, sizeof line.label, "%s %s batch %" PRId64 " %s%s",
                     record->kind == RECORD_NODE ? record->host : timed->strategy, timed->precision,
                     timed->batch, input_label(timed), timed->no_fuse ? " unfused" : "");
            cvy_chart_add_line(&chart, &line);
        }
    if (chart.count > 1)
        cvy_write_line_chart(stream, &chart);
}

static void plot_step_times(FILE *stream, const RecordSet *set) {
    BarChart chart = {"Where a step's time goes",
                      "% of a step",
                      {"compute", "exposed communication", "input wait", "other"}};
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        for (int64_t i = 0; i < record->cases.count; i++) {
            const Case *timed = &record->cases.items[i];
            double other = 1 - timed->compute_share - timed->communication_share - timed->input_share;
            Bar bar = {.segments = {100 * timed->compute_share, 100 * timed->communication_share,
                                    100 * timed->input_share, 100 * other}};
            if (record->kind == RECORD_SCALING)
                snprintf(bar.label, sizeof bar.label, "%s %s %s x%" PRId64, timed->strategy, timed->precision,
                         input_label(timed), timed->replicas);
            else if (record->kind == RECORD_NODE)
                snprintf(bar.label, sizeof bar.label, "%s: %s", record->host, timed->name);
            else
                snprintf(bar.label, sizeof bar.label, "%s", record->path);
            if (isfinite(other))
                cvy_chart_add_bar(&chart, &bar);
        }
    cvy_write_bar_chart(stream, &chart);
}

static void add_stages(BarChart *chart, const char *name, const JsonValue *holder) {
    const JsonValue *stages = cvy_record_list(holder, "stages");
    for (int64_t i = 0; i < stages->count; i++) {
        Bar bar = {.segments = {cvy_json_get_number(&stages->items[i], "model_bytes", 0) / 0x1p30,
                                cvy_json_get_number(&stages->items[i], "activation_bytes", 0) / 0x1p30}};
        snprintf(bar.label, sizeof bar.label, "%.120s, stage %" PRId64, name, i);
        cvy_chart_add_bar(chart, &bar);
    }
}

static void plot_memory(FILE *stream, const RecordSet *set) {
    BarChart chart = {"Planned memory of each stage", "GiB", {"model", "activations"}};
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        const JsonValue *experiments = cvy_record_list(record->json, "experiments");
        for (int64_t i = 0; i < experiments->count; i++) {
            const JsonValue *rows = cvy_record_list(&experiments->items[i], "rows");
            if (rows->count > 0) /* the last is our best */
                add_stages(&chart, cvy_json_get_string(&experiments->items[i], "name", "?"),
                           &rows->items[rows->count - 1]);
        }
        const JsonValue *layout = cvy_json_get(record->json, "layout");
        if (record->kind == RECORD_PLAN)
            add_stages(&chart, record->model, record->json);
        else if (record->kind == RECORD_BENCH && cvy_record_list(layout, "stages")->count > 1)
            add_stages(&chart, record->model, layout);
    }
    cvy_write_bar_chart(stream, &chart);
}

static void add_curve(LineChart *chart, const Record *record, const char *what, const Curve *curve,
                      int colour, bool is_dashed) {
    Line line = {.points = curve->items, .count = curve->count, .colour = colour, .is_dashed = is_dashed};
    const char *file = strrchr(record->path, '/');
    snprintf(line.label, sizeof line.label, "%.*s %s", file ? (int)(file - record->path) : 0, record->path,
             what);
    cvy_chart_add_line(chart, &line);
}

static void plot_learning(FILE *stream, const RecordSet *set) {
    LineChart losses = {"Learning curves", "step", "loss"},
              accuracies = {"Validation accuracy", "step", "top-1"};
    int colour = 0;
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        if (record->kind != RECORD_METRICS)
            continue;
        add_curve(&losses, record, "training", &record->training_loss, colour, false);
        add_curve(&losses, record, "validation", &record->validation_loss, colour, true);
        add_curve(&accuracies, record, "validation", &record->validation_top1, colour++, false);
    }
    cvy_write_line_chart(stream, &losses);
    cvy_write_line_chart(stream, &accuracies);
}

void cvy_write_html(FILE *stream, const Document *document, const RecordSet *set, const Verdict *verdict) {
    fputs(head, stream);
    cvy_write_answer(stream, verdict);
    fputs("<div class=\"plots\">\n", stream);
    cvy_plot_standings(stream, verdict);
    cvy_plot_burn_in(stream, verdict);
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        cvy_plot_network(stream, record);
    if (verdict->hosts.count <= MOST_HOSTS_IN_DETAIL) {
        plot_scaling(stream, set);
        plot_step_times(stream, set);
    }
    cvy_plot_timelines(stream, set);
    plot_memory(stream, set);
    plot_learning(stream, set);
    fputs("</div>\n", stream);
    cvy_write_mistakes(stream, set);
    for (int64_t i = 1; i < document->tables.count; i++)
        write_table(stream, &document->tables.items[i]);
    fputs("</body></html>\n", stream);
}
