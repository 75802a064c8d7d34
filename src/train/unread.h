/* Images that could not be read, by class. All ranks make these calls together. */
#pragma once

#include "train/trainer.h"

/* How many there are. Warns of the classes that lose more than 1% of their images. */
convoy_status cvy_unread_count(const convoy_trainer *trainer, const convoy_dataset *data, int64_t *count,
                               convoy_error *err);
/* Fails where no training image of some class can be read any more. `known_failures` is the caller's to keep,
 * from 0. */
convoy_status cvy_unread_check_classes(const convoy_trainer *trainer, int64_t *known_failures,
                                       convoy_error *err);
