/* Says of each node whether it passes, fails or cannot be judged. */
#pragma once

#include "verdict/findings.h"

/* The caller releases the verdict, even on failure. */
convoy_status cvy_verdict_judge(const RecordSet *set, const VerdictRules *rules, Verdict *verdict,
                                convoy_error *err);
/* Moves the records that are noisy, busy or faulty to the set's list of those left out. */
convoy_status cvy_baseline_screen(RecordSet *baseline, double tolerance, convoy_error *err);
/* Adds "verdict" to an open object. */
void cvy_verdict_record(JsonWriter *record, const Verdict *verdict);
