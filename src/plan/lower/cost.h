/* Estimated times, in units of the time of one FLOP. Only their ratios matter. */
#pragma once

#include "plan/lower/request.h"

/* The phase whose work a node does, wherever it runs: recomputing is forward work. */
Phase cvy_node_kind(const Graph *graph, const Node *node);
double cvy_node_cost(const PlanRequest *request, const Graph *graph, const Node *node);
double cvy_transfer_cost(const PlanRequest *request, double size_bytes);
