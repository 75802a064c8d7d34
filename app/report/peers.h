/* Which records may be compared, and what a group of them measured. */
#pragma once

#include "records/records.h"

typedef struct {
    char text[512];
} Difference;

/* Such as "batch is 16 here and 32 there"; empty where the settings are the same. Hosts, paths, GPU numbers
 * and library versions are no settings. */
Difference cvy_settings_difference(const Record *here, const Record *there);
/* The same for the versions of convoy, the system and the libraries. */
Difference cvy_versions_difference(const Record *here, const Record *there);

/* A case's rate or a probe's value, as the median over the records that have it. */
typedef struct {
    const char *name;
    bool is_probe;
    double median, spread;
    CVY_ARRAY(double) values;
    CVY_ARRAY(double) spreads;
} Typical;

/* Records of one kind, hardware type and settings. */
typedef struct {
    const Record *first;
    int64_t size;
    bool has_several_hosts;
    CVY_ARRAY(Typical) figures;
} Peers;

typedef CVY_ARRAY(Peers) PeerGroups;

/* Groups the records that have timed cases. The caller releases `groups`, even on failure. */
convoy_status cvy_peers_group(const RecordSet *set, PeerGroups *groups, convoy_error *err);
void cvy_peers_release(PeerGroups *groups);
bool cvy_peers_admit(const Peers *peers, const Record *record);
/* NULL where no record of the group has it. */
const Typical *cvy_peers_figure(const Peers *peers, const char *name, bool is_probe);
