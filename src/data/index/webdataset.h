/* WebDataset's samples: the members of one tar whose names agree up to the first dot of their last part. */
#pragma once

#include "convoy/data.h"
#include "data/index/listing.h"
#include "io/tar.h"

/* Labels the images among one archive's sorted entries, which begin at `first` and have `prefix_bytes` before
 * their members' names. Images that only accompany another become side files. */
convoy_status cvy_webdataset_label(Listing *listing, int64_t first, size_t prefix_bytes, TarReader *reader,
                                   const convoy_dataset_choices *choices, bool *labelled, convoy_error *err);
