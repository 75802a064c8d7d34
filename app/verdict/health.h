#pragma once

#include "verdict/findings.h"

/* What the driver said of each GPU before the suite, during its burn-in and after it. */
void cvy_judge_health(Judge *judge);
