/* Which records may be compared, and what a group of them measured. */
#pragma once

#include "verdict/figures.h"

typedef struct {
    char text[512];
} Difference;

/* Such as "batch is 16 here and 32 there"; empty where the settings are the same. Hosts, paths, GPU numbers
 * and library versions are no settings. */
Difference cvy_settings_difference(const Record *here, const Record *there);
/* The same for the versions of convoy, the system and the libraries. */
Difference cvy_versions_difference(const Record *here, const Record *there);

/* A record with timed cases. */
typedef struct {
    const Record *record;
    uint64_t settings; /* a hash */
    FigureList figures;
    int64_t group;
} Subject;

/* One figure, over the records of a group that have it. */
typedef struct {
    CVY_ARRAY(const Figure *) members; /* by rising value */
    const Figure *figure;              /* the median; of texts, the commonest */
    double spread;                     /* the median of the members' */
    double deviation;                  /* among the members, as a share; a few faulty ones do not widen it */
} Typical;

/* Records of one kind, hardware type and settings. */
typedef struct {
    const Subject *first;
    int64_t size;
    bool has_several_hosts;
    CVY_ARRAY(Typical) figures;
} Peers;

/* A zeroed one is empty. */
typedef struct {
    CVY_ARRAY(Subject) subjects;
    CVY_ARRAY(Peers) groups;
} Fleet;

/* The caller releases `fleet`, even on failure. */
convoy_status cvy_fleet_gather(const RecordSet *set, Fleet *fleet, convoy_error *err);
void cvy_fleet_release(Fleet *fleet);
/* NULL where no record of the group has it, or `peers` is NULL. */
const Typical *cvy_peers_figure(const Peers *peers, const char *name);
