#include "suites/once_log.h"

#include <string.h>

#include "base/random.h"
#include "base/sizes.h"

static void write_once(void *user, convoy_log_level level, const char *line) {
    OnceLog *log = user;
    uint64_t hash = cvy_hash(0, line, strlen(line));
    bool is_new = true;
    pthread_mutex_lock(&log->lock);
    for (int i = 0; i < log->seen_count; i++)
        is_new &= log->seen[i] != hash;
    if (is_new && log->seen_count < CVY_COUNT_OF(log->seen))
        log->seen[log->seen_count++] = hash;
    pthread_mutex_unlock(&log->lock);
    if (is_new && log->next.write)
        log->next.write(log->next.user, level, line);
}

convoy_logger cvy_once_logger(OnceLog *log, convoy_logger next) {
    *log = (OnceLog){next, PTHREAD_MUTEX_INITIALIZER};
    return (convoy_logger){write_once, log};
}
