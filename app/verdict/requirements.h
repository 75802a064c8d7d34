/* The floors and ceilings of a contract, such as "memory_bandwidth>=1500" or "memory>=1.9TiB". */
#pragma once

#include "verdict/figures.h"

enum { MOST_REQUIREMENTS = 256 };

typedef struct {
    const Quantity *quantity;
    char place[96]; /* empty for every figure of the quantity */
    char relation[3];
    double value;   /* in the quantity's unit */
    char text[160]; /* what a stock that is no number must contain */
    char line[200]; /* as it was written */
} Requirement;

typedef CVY_ARRAY(Requirement) RequirementList;

/* These add to the list, whose items the caller frees even on failure. */
convoy_status cvy_requirement_parse(const char *line, RequirementList *list, convoy_error *err);
/* One a line; # starts a comment. */
convoy_status cvy_requirements_read(const char *path, RequirementList *list, convoy_error *err);

bool cvy_requirement_applies(const Requirement *requirement, const Figure *figure);
bool cvy_requirement_is_met(const Requirement *requirement, const Figure *figure);
