/* What the user sees. Results go to stdout; notes, warnings and progress go to stderr. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

typedef struct {
    bool json;        /* results are one JSON object, and their text is dropped */
    bool quiet;       /* notes and progress are dropped */
    int rank, ranks;  /* results, notes and progress come from rank 0 alone */
    FILE *results;    /* the real stdout */
    bool is_terminal; /* stderr is one, so progress is a bar */
    char bar[512];    /* on the screen now, or empty */
    pthread_mutex_t lock;
} Console;

void cvy_console_init(Console *console);
/* From here on, whatever libraries or child processes print to stdout goes to stderr. */
void cvy_console_use_json(Console *console);
convoy_logger cvy_console_logger(Console *console);

typedef enum { TONE_NOTE, TONE_NOTE_OF_ANY_RANK, TONE_WARNING, TONE_ERROR } Tone;

/* Any thread may call these. The first writes its text as it is; the others add a newline. */
void cvy_print(Console *console, const char *format, ...) CVY_PRINTF(2);
void cvy_console_say(Console *console, Tone tone, const char *format, ...) CVY_PRINTF(3);
#define cvy_note(console, ...) cvy_console_say(console, TONE_NOTE, __VA_ARGS__)
#define cvy_warn(console, ...) cvy_console_say(console, TONE_WARNING, __VA_ARGS__)
/* Replaces the line at the bottom of a terminal; "" removes it. */
void cvy_console_set_bar(Console *console, const char *bar);

/* A bar with the time left on a terminal. In a log, a plain line for the first and last update, and every few
 * seconds between them. */
typedef struct {
    Console *console;
    const char *unit;
    int64_t first, total;
    int64_t start_ns, shown_ns;
} Progress;

/* `unit` labels the count ("step"), which runs from `first` to `total`; a total of 0 is unknown. */
Progress cvy_progress_start(Console *console, const char *unit, int64_t first, int64_t total);
/* The text follows the count, and should give the rate. It is cheap enough to call for every item. */
void cvy_progress_update(Progress *progress, int64_t done, const char *format, ...) CVY_PRINTF(3);
void cvy_progress_end(Progress *progress);

typedef struct {
    char text[32];
} ShortText;

/* "25,557,032" and "1h02m". Use as cvy_count_text(n).text within one expression. */
ShortText cvy_count_text(int64_t count);
ShortText cvy_duration_text(double seconds);
