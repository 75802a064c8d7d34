/* Charts as SVG, coloured by the classes c0 to c7 of the page's style sheet. */
#pragma once

#include <stdio.h>

#include "records/records.h"

enum { MOST_LINES = 16, MOST_BARS = 24, MOST_SEGMENTS = 4 };

/* As HTML or XML text. Bytes that are not UTF-8 become U+FFFD. */
void cvy_write_escaped(FILE *stream, const char *text);

typedef struct {
    char label[160]; /* empty: not in the legend */
    const Point *points;
    int64_t count;
    int colour;
    bool is_dashed;
} Line;

typedef struct {
    const char *title, *x_label, *y_label;
    Line lines[MOST_LINES];
    int count, left_out;
    const Line *crowd; /* any number more, drawn faintly behind them */
    int64_t crowd_count;
} LineChart;

typedef struct {
    char label[160];
    double segments[MOST_SEGMENTS];
} Bar;

typedef struct {
    const char *title, *unit;
    const char *segment_names[MOST_SEGMENTS];
    Bar bars[MOST_BARS];
    int count, left_out;
} BarChart;

/* What a full chart cannot take is counted, and its caption says so. */
void cvy_chart_add_line(LineChart *chart, const Line *line);
void cvy_chart_add_bar(BarChart *chart, const Bar *bar);

/* Each writes a <figure>, or nothing if the chart is empty. Both axes start at 0. */
void cvy_write_line_chart(FILE *stream, const LineChart *chart);
void cvy_write_bar_chart(FILE *stream, const BarChart *chart);
