#include "support/op_check.h"

#include "support/check.h"

int64_t op_cases_check(Backend *backend, const OpCaseList *list, double tolerance) {
    int64_t ran = 0, failed = 0;
    for (int64_t i = 0; i < list->count; i++) {
        OpReport report = op_case_compare(backend, &list->items[i], tolerance);
        bool declined = report.verdict == OP_DECLINED;
        ran += !declined;
        if ((declined ? op_case_is_required(&list->items[i]) : report.verdict == OP_DIFFERS) && failed++ < 10)
            print_error("%s\n", report.message);
    }
    if (failed > 0)
        fail_msg("%lld of %lld cases failed", (long long)failed, (long long)list->count);
    return ran;
}
