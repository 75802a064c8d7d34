/* Plots that stay readable however many nodes there are: sound nodes are a grey mass, and the others stand
 * out. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/sizes.h"
#include "records/statistics.h"
#include "report/fleet.h"
#include "report/svg.h"
#include "verdict/network.h"

enum { STRIP_LEFT = 330, STRIP_WIDTH = 760, STRIP_PITCH = 20, MOST_STRIPS = 120, MOST_NAMED_IN_STRIP = 3 };
#define STRIP_END 1.25

static double strip_x(double ratio) {
    return STRIP_LEFT + STRIP_WIDTH * fmin(fmax(ratio, 0), STRIP_END) / STRIP_END;
}

static void write_strip(FILE *stream, const Verdict *verdict, const char *figure, int y) {
    const Standing *begin = verdict->standings.items, *end = begin + verdict->standings.count;
    fprintf(stream, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">", STRIP_LEFT - 10, y + 4);
    cvy_write_escaped(stream, figure);
    fprintf(stream, "</text><path class=\"dots%s\" d=\"", verdict->hosts.count > 100 ? " many" : "");
    Random jitter = {1};
    bool has_circle[STRIP_LEFT + STRIP_WIDTH + 1] = {0};
    for (const Standing *standing = begin; standing < end; standing++) {
        if (strcmp(standing->figure, figure) != 0)
            continue;
        if (standing->outcome == FINDING_PASS)
            fprintf(stream, "M%.0f %dh0", strip_x(standing->ratio),
                    y - 5 + (int)cvy_random_below(&jitter, 11));
        else
            has_circle[(int)strip_x(standing->ratio)] = true;
    }
    fputs("\"/>", stream);
    double named_at[MOST_NAMED_IN_STRIP];
    int named = 0;
    for (const Standing *standing = begin; standing < end; standing++) {
        if (standing->outcome == FINDING_PASS || strcmp(standing->figure, figure) != 0)
            continue;
        double x = strip_x(standing->ratio);
        bool has_room = named < MOST_NAMED_IN_STRIP && strlen(standing->host->name) < 16;
        /* Under another circle, g200 would read as g20. */
        for (int step = 3; step < 60; step++)
            has_room &= !has_circle[(int)x + (standing->ratio < 0.2 ? step : -step)];
        for (int i = 0; i < named; i++)
            has_room &= fabs(named_at[i] - x) > 90;
        fprintf(stream, "<circle class=\"%s\" cx=\"%.0f\" cy=\"%d\" r=\"4\"><title>",
                cvy_outcome_name(standing->outcome), x, y);
        cvy_write_escaped(stream, standing->host->name);
        fprintf(stream, ": %.1f%%</title></circle>", 100 * standing->ratio);
        if (!has_room)
            continue;
        named_at[named++] = x;
        fprintf(stream, "<text x=\"%.0f\" y=\"%d\" text-anchor=\"%s\">",
                standing->ratio < 0.2 ? x + 7 : x - 7, y + 4, standing->ratio < 0.2 ? "start" : "end");
        cvy_write_escaped(stream, standing->host->name);
        fputs("</text>", stream);
    }
    fputc('\n', stream);
}

void cvy_plot_standings(FILE *stream, const Verdict *verdict) {
    const char *figures[MOST_STRIPS];
    int count = 0;
    for (int64_t i = 0; i < verdict->standings.count && count < MOST_STRIPS; i++) {
        int known = 0;
        while (known < count && strcmp(figures[known], verdict->standings.items[i].figure) != 0)
            known++;
        if (known == count)
            figures[count++] = verdict->standings.items[i].figure;
    }
    if (count == 0)
        return;
    int bottom = STRIP_PITCH * count + 4;
    fprintf(stream,
            "<figure class=\"wide\"><figcaption>Each node against the fleet <small>A dot for each, in %% of "
            "the baseline or else the median node</small></figcaption>\n"
            "<svg viewBox=\"0 0 1112 %d\" role=\"img\">\n",
            bottom + 20);
    for (int percent = 0; percent <= 100 * STRIP_END; percent += 25)
        fprintf(stream,
                "<path class=\"grid\" d=\"M%.0f 0V%d\"/><text x=\"%.0f\" y=\"%d\" "
                "text-anchor=\"middle\">%d%%</text>\n",
                strip_x(percent / 100.0), bottom, strip_x(percent / 100.0), bottom + 14, percent);
    for (int i = 0; i < count; i++)
        write_strip(stream, verdict, figures[i], STRIP_PITCH * i + 12);
    fputs("</svg></figure>\n", stream);
}

enum { MOST_NAMED_CURVES = 7 };

static bool read_burn_in(const Record *record, Curve *curve) {
    CVY_EACH_IN_LIST (sample, cvy_json_get(record ? record->json : NULL, "endurance"), "samples") {
        Point point = {cvy_json_get_number(sample, "at_seconds", NAN),
                       cvy_json_get_number(sample, "images_per_second", NAN)};
        if (isfinite(point.x + point.y) && !CVY_PUSH(*curve, point))
            return false;
    }
    return true;
}

static bool faded(const Verdict *verdict, const HostVerdict *host) {
    for (int64_t i = 0; i < host->finding_count; i++) {
        const Finding *finding = &verdict->findings.items[host->first_finding + i];
        if (finding->outcome > FINDING_PASS && strstr(finding->text, "burn-in"))
            return true;
    }
    return false;
}

void cvy_plot_burn_in(FILE *stream, const Verdict *verdict) {
    LineChart chart = {"Burn-in", "seconds", "images/s"};
    int64_t count = verdict->hosts.count;
    Curve *curves = calloc((size_t)count + 1, sizeof *curves);
    Line *crowd = calloc((size_t)count + 1, sizeof *crowd);
    for (int64_t i = 0;
         curves && crowd && i < count && read_burn_in(verdict->hosts.items[i]->record, &curves[i]); i++) {
        const HostVerdict *host = verdict->hosts.items[i];
        Line line = {.points = curves[i].items, .count = curves[i].count, .colour = chart.count};
        snprintf(line.label, sizeof line.label, "%s", host->name);
        if (chart.count < MOST_NAMED_CURVES && (count <= MOST_NAMED_CURVES || faded(verdict, host)))
            cvy_chart_add_line(&chart, &line);
        else if (line.count > 0)
            crowd[chart.crowd_count++] = line;
    }
    chart.crowd = crowd;
    cvy_write_line_chart(stream, &chart);
    for (int64_t i = 0; curves && i < count; i++)
        free(curves[i].items);
    free(curves);
    free(crowd);
}

enum { MOST_CELLS = 64, MATRIX_LEFT = 110, MATRIX_SIDE = 400, MOST_LABELS = 32 };

typedef struct {
    double rate;
    int64_t a, b;
} SlowestLink;

static SlowestLink find_slowest(const JsonValue *links, int64_t nodes, int cells, int row, int column) {
    SlowestLink slowest = {NAN};
    for (int64_t a = cvy_share_begin(nodes, cells, row); a < cvy_share_begin(nodes, cells, row + 1); a++)
        for (int64_t b = cvy_share_begin(nodes, cells, column); b < cvy_share_begin(nodes, cells, column + 1);
             b++) {
            double rate = cvy_link_rate(links, a, b);
            if (isfinite(rate) && !(rate >= slowest.rate))
                slowest = (SlowestLink){rate, a, b};
        }
    return slowest;
}

static void write_host(FILE *stream, const JsonValue *hosts, int64_t index) {
    cvy_write_escaped(stream, hosts->items[index].kind == JSON_STRING ? hosts->items[index].string : "?");
}

static void plot_pairs(FILE *stream, const JsonValue *hosts, const JsonValue *links) {
    int cells = (int)cvy_min(hosts->count, MOST_CELLS), known = 0;
    double rates[MOST_CELLS * MOST_CELLS], side = (double)MATRIX_SIDE / cells;
    for (int i = 0; i < cells * cells; i++)
        known += isfinite(rates[known] = find_slowest(links, hosts->count, cells, i / cells, i % cells).rate);
    if (!isfinite(cvy_median(rates, known)))
        return;
    double usual = rates[known * 3 / 4];
    fprintf(stream,
            "<figure><figcaption>Pairs of nodes <small>Pale at %.3g GB/s, red at half of that; columns as "
            "rows%s</small></figcaption>\n<svg viewBox=\"0 0 540 %d\" role=\"img\">\n",
            usual * 1e-9,
            hosts->count > cells ? "; a row is a block of nodes, and a cell its slowest link" : "",
            MATRIX_SIDE + 4);
    for (int i = 0; i < cells * cells; i++) {
        int row = i / cells, column = i % cells;
        SlowestLink link = find_slowest(links, hosts->count, cells, row, column);
        double loss = fmin(1, fmax(0, 2 * (1 - link.rate / usual)));
        if (column == 0 && row % cvy_ceil_div(cells, MOST_LABELS) == 0) {
            fprintf(stream, "<text x=\"%d\" y=\"%.0f\" text-anchor=\"end\">", MATRIX_LEFT - 5,
                    (row + 0.5) * side + 4);
            write_host(stream, hosts, cvy_share_begin(hosts->count, cells, row));
            fputs(hosts->count > cells ? "&#8230;</text>\n" : "</text>\n", stream);
        }
        if (!isfinite(link.rate))
            continue;
        fprintf(stream,
                "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" "
                "style=\"fill:rgb(%.0f,%.0f,%.0f)\"><title>",
                MATRIX_LEFT + column * side, row * side, side - 0.5, side - 0.5, 214 - 35 * loss,
                228 - 190 * loss, 238 - 208 * loss);
        write_host(stream, hosts, link.a);
        fputs(" and ", stream);
        write_host(stream, hosts, link.b);
        fprintf(stream, ": %.3g GB/s</title></rect>", link.rate * 1e-9);
        if (cells <= 10)
            fprintf(stream, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\"%s>%.3g</text>",
                    MATRIX_LEFT + (column + 0.5) * side, (row + 0.5) * side + 4,
                    loss > 0.5 ? " style=\"fill:#fff\"" : "", link.rate * 1e-9);
    }
    fputs("</svg></figure>\n", stream);
}

void cvy_plot_network(FILE *stream, const Record *record) {
    if (record->kind != RECORD_FABRIC)
        return;
    plot_pairs(stream, cvy_record_list(record->json, "hosts"), cvy_record_list(record->json, "links"));
    BarChart chart = {"All-reduce by message size", "bus bandwidth, GB/s"};
    CVY_EACH_IN_LIST (size, record->json, "all_reduce") {
        Bar bar = {.segments = {1e-9 * cvy_json_get_number(size, "bus_bytes_per_second", 0)}};
        snprintf(bar.label, sizeof bar.label, "%s",
                 cvy_bytes_text(cvy_json_get_integer(size, "bytes", 0)).text);
        cvy_chart_add_bar(&chart, &bar);
    }
    cvy_write_bar_chart(stream, &chart);
}
