/* The ILSVRC devkit, whose validation labels are IDs in an order of its own. */
#pragma once

#include "io/bytes.h"

/* Reads a file of labels, gzipped or not, into the empty `text`. The devkit (its archive, its folder, or a
 * file in its data/) comes out as one WordNet ID a line. The caller frees `text`, even after a failure. */
convoy_status cvy_read_labels_text(const char *path, Bytes *text, convoy_error *err);
