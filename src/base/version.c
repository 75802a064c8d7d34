#include "convoy/status.h"

const char *convoy_version(void) {
    return CVY_VERSION;
}
