/* Filling a listing from folders, archives or the cache. */
#pragma once

#include "convoy/data.h"
#include "data/index/listing.h"
#include "io/tar.h"

/* Lists a folder, a tar or a pattern of tars, through the cache. Release the listing after a failure too. */
convoy_status cvy_listing_open(const convoy_dataset_options *options, const convoy_dataset_choices *choices,
                               Listing *listing, convoy_error *err);

/* Adds what is below the root's subfolder `relative`. The paths of archives met go to `archives`, if that is
 * given. */
convoy_status cvy_scan_folder(Listing *listing, const char *relative, Strings *archives,
                              const convoy_logger *logger, convoy_error *err);

typedef struct {
    Listing *listing;
    const convoy_dataset_choices *choices;
    const convoy_logger *logger;
} ArchiveScanner;

/* Adds a tar's members. Where the name of a shard tells their split, or their class, they go into a folder of
 * that name. With a `shard_name` of NULL they stay as they are. */
convoy_status cvy_scan_archive(const ArchiveScanner *scanner, const char *relative, const char *shard_name,
                               convoy_error *err);
/* The same for an open archive, whose stamp is the listing's last. */
convoy_status cvy_scan_members(const ArchiveScanner *scanner, TarReader *reader, const char *shard_name,
                               convoy_error *err);

/* The index cache. Loading gives false, and adds nothing, unless a whole and current index is there. */
bool cvy_index_load(uint64_t key, Listing *listing);
void cvy_index_store(uint64_t key, const Listing *listing, int64_t scan_began_ns,
                     const convoy_logger *logger);
