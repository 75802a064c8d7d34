/* Tells a bad node from a bad link, in a record of `suite fabric`. */
#pragma once

#include "verdict/findings.h"

/* Bytes a second between two of the record's hosts; NaN where it was not measured. */
double cvy_link_rate(const JsonValue *links, int64_t a, int64_t b);
/* Judges by every record of `suite fabric`, and says whether any of them ran to its end. */
bool cvy_judge_network(const VerdictRules *rules, Verdict *verdict, const RecordSet *set);
