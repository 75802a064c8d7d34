#pragma once

#include "plan/lower/program.h"

/* Gives every temporary of the graph, and every call's scratch, an offset in the work region or the stash,
 * and sets their sizes in the program. The calls have their signatures already. */
convoy_status cvy_assign_offsets(Graph *graph, Program *program, convoy_error *err);
