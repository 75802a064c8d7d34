#pragma once

#include "selftest/op_compare.h"

/* Fails the running cmocka test if a case differs, or if a required one is declined. Returns how many ran. */
int64_t op_cases_check(Backend *backend, const OpCaseList *list, double tolerance);
