/* Compiles a station's stages in the ways that its turns need. */
#pragma once

#include "plan/step/setup.h"

/* The caller releases the station, also after a failure. */
convoy_status cvy_station_create(const PlanSetup *setup, int index, const StationLayers *layers,
                                 Station *station, convoy_error *err);
/* How the station treats a chunk, from its forward turn in one of the set-up's timetables. */
StageVariant cvy_station_variant(const PlanSetup *setup, const Station *station, const Timetable *table,
                                 const Turn *forward);
