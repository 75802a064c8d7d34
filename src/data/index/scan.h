/* Filling a listing from folders, archives or the cache. */
#pragma once

#include "data/index/listing.h"
#include "io/tar.h"

/* Lists a folder, a tar or a pattern of tars, through the cache. Release the listing after a failure too. */
convoy_status cvy_listing_open(const char *path, bool write_index, const convoy_logger *logger,
                               Listing *listing, convoy_error *err);

/* Adds the images and folders below the root's subfolder `relative`. The paths of archives met go to
 * `archives`, if that is given. */
convoy_status cvy_scan_folder(Listing *listing, const char *relative, Strings *archives,
                              const convoy_logger *logger, convoy_error *err);
/* Adds a tar's members. Their names go below `shard_name`, less its extension, unless they bring class
 * folders of their own; NULL leaves them as they are. */
convoy_status cvy_scan_archive(Listing *listing, const char *relative, const char *shard_name,
                               const convoy_logger *logger, convoy_error *err);
/* The same for an open archive, whose stamp is the listing's last. */
convoy_status cvy_scan_members(Listing *listing, TarReader *reader, const char *shard_name,
                               const convoy_logger *logger, convoy_error *err);

/* The index cache. Loading gives false, and adds nothing, unless a whole and current index is there. */
bool cvy_index_load(uint64_t key, Listing *listing);
void cvy_index_store(uint64_t key, const Listing *listing, int64_t scan_began_ns,
                     const convoy_logger *logger);
