#include "frame/console.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "convoy/options.h"

#define ERASE_LINE "\r\033[K"

/* Stands in for the cluster's answer, in commands that join none and in errors before they do. */
static int launcher_rank(void) {
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK",   "PMI_RANK",    "PMI_ID",
                                            "MV2_COMM_WORLD_RANK",  "PALS_RANKID", "SLURM_PROCID"};
    for (int i = 0; i < CVY_COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value)
            return (int)strtol(value, NULL, 10);
    }
    return 0;
}

void cvy_console_init(Console *console) {
    const char *terminal = getenv("TERM");
    *console = (Console){.rank = launcher_rank(), .ranks = 1, .results = stdout};
    console->is_terminal = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    pthread_mutex_init(&console->lock, NULL);
}

void cvy_console_use_json(Console *console) {
    console->json = true;
    int descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    FILE *results = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!results)
        return;
    console->results = results;
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

static void hide_bar(Console *console) {
    pthread_mutex_lock(&console->lock);
    if (console->bar[0])
        fputs(ERASE_LINE, stderr);
}

static void show_bar(Console *console) {
    fputs(console->bar, stderr);
    pthread_mutex_unlock(&console->lock);
}

void cvy_console_set_bar(Console *console, const char *bar) {
    hide_bar(console);
    snprintf(console->bar, sizeof console->bar, "%s", bar);
    show_bar(console);
}

void cvy_print(Console *console, const char *format, ...) {
    if (console->json || console->rank != 0)
        return;
    va_list arguments;
    va_start(arguments, format);
    hide_bar(console);
    vfprintf(console->results, format, arguments);
    fflush(console->results);
    show_bar(console);
    va_end(arguments);
}

/* One write for each line keeps the lines of different ranks apart. */
void cvy_console_say(Console *console, Tone tone, const char *format, ...) {
    static const char *const labels[] = {"", "", "warning: ", "convoy: error: "};
    if ((tone == TONE_NOTE && console->rank != 0) || (tone < TONE_WARNING && console->quiet))
        return;
    char line[4096], rank[32] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    convoy_message_use_flags(line);
    for (char *at = line; *at; at++) /* file names may hold line breaks and terminal escapes */
        if ((unsigned char)*at < ' ')
            *at = '?';
    if (console->rank != 0 || (console->ranks > 1 && tone >= TONE_WARNING))
        snprintf(rank, sizeof rank, "[rank %d] ", console->rank);
    hide_bar(console);
    fprintf(stderr, "%s%s%s\n", rank, labels[tone], line);
    show_bar(console);
}

static void write_log(void *user, convoy_log_level level, const char *line) {
    cvy_console_say(user, level == CONVOY_LOG_WARNING ? TONE_WARNING : TONE_NOTE_OF_ANY_RANK, "%s", line);
}

convoy_logger cvy_console_logger(Console *console) {
    return (convoy_logger){write_log, console};
}

Progress cvy_progress_start(Console *console, const char *unit, int64_t first, int64_t total) {
    return (Progress){console, unit, first, total, .start_ns = cvy_now_ns()};
}

static bool is_due(const Progress *progress, int64_t done, int64_t now_ns) {
    if (progress->shown_ns == 0 || done == progress->total)
        return true;
    /* Lines thin out from one in 5 s to one a minute, so that the log of a long run stays short. */
    double log_interval_ns = fmin(60e9, fmax(5e9, (double)(now_ns - progress->start_ns) / 20));
    return (double)(now_ns - progress->shown_ns) >= (progress->console->is_terminal ? 1e8 : log_interval_ns);
}

static void draw_bar(const Progress *progress, int64_t done, const char *text) {
    struct winsize size;
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 100;
    int width = (int)cvy_min(30, columns - 4 - (int64_t)strlen(text));
    char line[sizeof progress->console->bar], cells[32] = "";
    if (progress->total > 0 && width >= 5) {
        for (int i = 0; i < width; i++)
            cells[i] = (double)(i + 1) / width <= (double)done / (double)progress->total ? '#' : '-';
        snprintf(line, sizeof line, "[%s] %s", cells, text);
    } else {
        snprintf(line, sizeof line, "%.*s", columns - 1, text);
    }
    cvy_console_set_bar(progress->console, line);
}

void cvy_progress_update(Progress *progress, int64_t done, const char *format, ...) {
    Console *console = progress->console;
    int64_t now_ns = cvy_now_ns();
    if (console->quiet || console->rank != 0 || !is_due(progress, done, now_ns))
        return;
    progress->shown_ns = now_ns;

    char detail[256], total[32] = "", left[48] = "", text[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    if (progress->total > 0)
        snprintf(total, sizeof total, "/%" PRId64, progress->total);
    if (done > progress->first && done < progress->total) {
        double seconds_each = cvy_seconds_since(progress->start_ns) / (double)(done - progress->first);
        snprintf(left, sizeof left, "  %s left",
                 cvy_duration_text(seconds_each * (double)(progress->total - done)).text);
    }
    snprintf(text, sizeof text, "%s %" PRId64 "%s  %s%s", progress->unit, done, total, detail, left);
    if (console->is_terminal)
        draw_bar(progress, done, text);
    else
        cvy_note(console, "%s", text);
}

void cvy_progress_end(Progress *progress) {
    cvy_console_set_bar(progress->console, "");
}

ShortText cvy_count_text(int64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    ShortText grouped = {""};
    for (int from = 0, to = 0; from < length; from++) {
        if (from > 0 && digits[from - 1] != '-' && (length - from) % 3 == 0)
            grouped.text[to++] = ',';
        grouped.text[to++] = digits[from];
    }
    return grouped;
}

ShortText cvy_duration_text(double seconds) {
    ShortText duration;
    long long whole = llround(fmin(seconds, 1e15));
    if (whole < 60)
        snprintf(duration.text, sizeof duration.text, "%.*fs", seconds < 10, seconds);
    else if (whole < 3600)
        snprintf(duration.text, sizeof duration.text, "%lldm%02llds", whole / 60, whole % 60);
    else
        snprintf(duration.text, sizeof duration.text, "%lldh%02lldm", whole / 3600, whole / 60 % 60);
    return duration;
}
