/* A network as JSON text, which weights files carry: a list of the model's nodes, without sizes, so that it
 * can be built again for other images and classes. docs/reference.md describes it. */
#pragma once

#include "base/error.h"
#include "convoy/model.h"

/* The caller frees the text. */
convoy_status cvy_stored_graph_format(const convoy_model *model, char **text, convoy_error *err);
/* An image size or a class count of 0 is the stored one. */
convoy_status cvy_stored_graph_build(const char *text, int image_size, int classes, convoy_model **out,
                                     convoy_error *err);
