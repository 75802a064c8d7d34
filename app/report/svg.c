#include "report/svg.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "io/utf8.h"

enum { WIDTH = 540, RIGHT = 520, COLOURS = 8, MOST_POINTS = 300, MOST_DOTS = 32, MOST_FAINT_POINTS = 60 };

void cvy_write_escaped(FILE *stream, const char *text) {
    while (*text) {
        size_t length = cvy_utf8_length(text);
        if (length == 0 || (unsigned char)*text < ' ')
            fputs(*text == '\n' ? "\n" : "&#65533;", stream);
        else if (strchr("<>&\"'", *text))
            fprintf(stream, "&#%d;", *text);
        else
            fwrite(text, 1, length, stream);
        text += length ? length : 1;
    }
}

void cvy_chart_add_line(LineChart *chart, const Line *line) {
    if (line->count > 0 && chart->count < MOST_LINES)
        chart->lines[chart->count++] = *line;
    else
        chart->left_out += line->count > 0 && line->label[0];
}

void cvy_chart_add_bar(BarChart *chart, const Bar *bar) {
    if (chart->count < MOST_BARS)
        chart->bars[chart->count++] = *bar;
    else
        chart->left_out++;
}

typedef struct {
    double step, end;
    int ticks;
} ChartAxis;

/* Up to six steps of 1, 2 or 5 times a power of ten. */
static ChartAxis axis_to(double most, double least_step) {
    most = most > 1e-9 && most < 1e18 ? most : 1;
    double step = pow(10, floor(log10(most / 6)));
    step *= most / step <= 6 ? 1 : most / step <= 12 ? 2 : most / step <= 30 ? 5 : 10;
    step = fmax(step, least_step);
    int ticks = (int)ceil(most / step - 1e-3);
    return (ChartAxis){step, step * ticks, ticks};
}

static void begin_figure(FILE *stream, const char *title, int left_out, int height) {
    fprintf(stream, "<figure><figcaption>%s", title);
    if (left_out > 0)
        fprintf(stream, " <small>(%d more not drawn)</small>", left_out);
    fprintf(stream, "</figcaption>\n<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n", WIDTH,
            height, title);
}

static void write_key(FILE *stream, int colour, bool is_dashed, const char *label) {
    fprintf(stream, "<li><i class=\"c%d%s\"></i>", colour % COLOURS, is_dashed ? " dashed" : "");
    cvy_write_escaped(stream, label);
    fputs("</li>", stream);
}

static void write_x_axis(FILE *stream, ChartAxis axis, double left, double top, double bottom,
                         const char *label) {
    for (int tick = 0; tick <= axis.ticks; tick++) {
        double x = left + (RIGHT - left) * tick / axis.ticks;
        fprintf(stream, "<path class=\"grid\" d=\"M%.1f %.0fV%.0f\"/>", x, top, bottom);
        fprintf(stream, "<text x=\"%.1f\" y=\"%.0f\" text-anchor=\"middle\">%.10g</text>\n", x, bottom + 15,
                axis.step * tick);
    }
    fprintf(stream, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\">%s</text>\n", (left + RIGHT) / 2,
            bottom + 32, label);
}

enum { PLOT_LEFT = 64, PLOT_TOP = 10, PLOT_BOTTOM = 230 };

/* A long line is drawn through the means of runs of its points. */
static void write_line(FILE *stream, const Line *line, bool is_faint, ChartAxis x_axis, ChartAxis y_axis) {
    int64_t drawn = cvy_min(line->count, is_faint ? MOST_FAINT_POINTS : MOST_POINTS);
    Point points[MOST_POINTS];
    fprintf(stream, "<g class=\"c%d\"><polyline%s points=\"", line->colour % COLOURS,
            is_faint          ? " class=\"faint\""
            : line->is_dashed ? " class=\"dashed\""
                              : "");
    for (int64_t i = 0; i < drawn; i++) {
        int64_t begin = cvy_share_begin(line->count, drawn, i),
                end = cvy_share_begin(line->count, drawn, i + 1);
        Point mean = {0};
        for (int64_t at = begin; at < end; at++) {
            mean.x += line->points[at].x / (double)(end - begin);
            mean.y += line->points[at].y / (double)(end - begin);
        }
        points[i] = (Point){PLOT_LEFT + (RIGHT - PLOT_LEFT) * mean.x / x_axis.end,
                            PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * mean.y / y_axis.end};
        fprintf(stream, "%.1f,%.1f ", points[i].x, points[i].y);
    }
    fputs("\"/>", stream);
    for (int64_t i = 0; !is_faint && (drawn == 1 || (drawn <= MOST_DOTS && !line->is_dashed)) && i < drawn;
         i++)
        fprintf(stream, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\"/>", points[i].x, points[i].y);
    fputs("</g>\n", stream);
}

void cvy_write_line_chart(FILE *stream, const LineChart *chart) {
    if (chart->count + chart->crowd_count == 0)
        return;
    Point most = {0};
    for (int64_t index = 0; index < chart->count + chart->crowd_count; index++) {
        const Line *line = index < chart->count ? &chart->lines[index] : &chart->crowd[index - chart->count];
        for (int64_t i = 0; i < line->count; i++)
            most = (Point){fmax(most.x, line->points[i].x), fmax(most.y, line->points[i].y)};
    }
    ChartAxis x_axis = axis_to(most.x, 1), y_axis = axis_to(most.y, 0);
    begin_figure(stream, chart->title, chart->left_out, PLOT_BOTTOM + 38);
    write_x_axis(stream, x_axis, PLOT_LEFT, PLOT_TOP, PLOT_BOTTOM, chart->x_label);
    for (int tick = 0; tick <= y_axis.ticks; tick++) {
        double y = PLOT_BOTTOM - (double)(PLOT_BOTTOM - PLOT_TOP) * tick / y_axis.ticks;
        fprintf(stream, "<path class=\"grid\" d=\"M%d %.1fH%d\"/>", PLOT_LEFT, y, RIGHT);
        fprintf(stream, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%.10g</text>\n", PLOT_LEFT - 6, y + 4,
                y_axis.step * tick);
    }
    fprintf(stream, "<text transform=\"translate(12 %d) rotate(-90)\" text-anchor=\"middle\">%s</text>\n",
            (PLOT_TOP + PLOT_BOTTOM) / 2, chart->y_label);
    for (int64_t i = 0; i < chart->crowd_count; i++)
        write_line(stream, &chart->crowd[i], true, x_axis, y_axis);
    for (int i = 0; i < chart->count; i++)
        write_line(stream, &chart->lines[i], false, x_axis, y_axis);
    fputs("</svg><ul>", stream);
    for (int i = 0; i < chart->count; i++)
        if (chart->lines[i].label[0])
            write_key(stream, chart->lines[i].colour, chart->lines[i].is_dashed, chart->lines[i].label);
    if (chart->crowd_count > 0)
        fprintf(stream, "<li><i class=\"faint\"></i>%d %s</li>", (int)chart->crowd_count,
                chart->count ? "others" : "nodes");
    fputs("</ul></figure>\n", stream);
}

enum { BARS_LEFT = 236, BAR_PITCH = 18, LABEL_BYTES = 34 };

static void write_bar(FILE *stream, const Bar *bar, int y, ChartAxis axis) {
    size_t length = strlen(bar->label), cut = length > LABEL_BYTES ? length - LABEL_BYTES : 0;
    while ((bar->label[cut] & 0xc0) == 0x80)
        cut++;
    fputs("<g><title>", stream);
    cvy_write_escaped(stream, bar->label);
    fprintf(stream, "</title><text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s", BARS_LEFT - 6, y + 11,
            cut ? "&#8230;" : "");
    cvy_write_escaped(stream, bar->label + cut);
    fputs("</text>", stream);
    double x = BARS_LEFT;
    for (int i = 0; i < MOST_SEGMENTS; i++) {
        double width = (RIGHT - BARS_LEFT) * fmax(0, bar->segments[i]) / axis.end;
        if (width > 0)
            fprintf(stream, "<rect class=\"c%d\" x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"13\"/>", i, x, y,
                    width);
        x += width;
    }
    fputs("</g>\n", stream);
}

void cvy_write_bar_chart(FILE *stream, const BarChart *chart) {
    if (chart->count == 0)
        return;
    double most = 0;
    for (int bar = 0; bar < chart->count; bar++) {
        double total = 0;
        for (int i = 0; i < MOST_SEGMENTS; i++)
            total += fmax(0, chart->bars[bar].segments[i]);
        most = fmax(most, total);
    }
    ChartAxis axis = axis_to(most, 0);
    int bottom = PLOT_TOP + BAR_PITCH * chart->count;
    begin_figure(stream, chart->title, chart->left_out, bottom + 38);
    write_x_axis(stream, axis, BARS_LEFT, PLOT_TOP - 4, bottom, chart->unit);
    for (int i = 0; i < chart->count; i++)
        write_bar(stream, &chart->bars[i], PLOT_TOP + BAR_PITCH * i, axis);
    fputs("</svg><ul>", stream);
    for (int i = 0; i < MOST_SEGMENTS && chart->segment_names[i]; i++)
        write_key(stream, i, false, chart->segment_names[i]);
    fputs("</ul></figure>\n", stream);
}
