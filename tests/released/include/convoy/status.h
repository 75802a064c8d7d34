/* Statuses, errors, log messages and the version. */
#ifndef CONVOY_STATUS_H
#define CONVOY_STATUS_H

#define CONVOY_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum convoy_status {
    CONVOY_OK = 0,
    CONVOY_ERROR_USAGE = 1,       /* an option or argument is wrong */
    CONVOY_ERROR_INPUT = 2,       /* a file or message is malformed, or does not match the job */
    CONVOY_ERROR_IO = 3,          /* the operating system refused a read or write */
    CONVOY_ERROR_MEMORY = 4,      /* the job does not fit */
    CONVOY_ERROR_UNSUPPORTED = 5, /* this build or this machine lacks what was asked for */
    CONVOY_ERROR_DEVICE = 6,      /* a device or its library failed */
    CONVOY_ERROR_PEER = 7,        /* another rank, worker or producer failed or fell silent */
    CONVOY_ERROR_NUMERIC = 8,     /* training diverged */
    CONVOY_ERROR_INTERNAL = 9,    /* a bug in convoy */
    CONVOY_STOPPED = 10           /* the caller asked for a stop */
} convoy_status;

typedef struct convoy_error {
    convoy_status status;
    char message[1024]; /* one line that names the cause and the remedy */
} convoy_error;

typedef enum convoy_log_level { CONVOY_LOG_INFO, CONVOY_LOG_WARNING } convoy_log_level;

/* Receives one line at a time, without its newline, possibly from several threads. */
typedef struct convoy_logger {
    void (*write)(void *user, convoy_log_level level, const char *line);
    void *user;
} convoy_logger;

CONVOY_API const char *convoy_version(void);

#ifdef __cplusplus
}
#endif
#endif
