/* The keys under which weights describe themselves. */
#pragma once

#include "convoy/status.h"

#define METADATA_VERSION "convoy.version"
#define METADATA_MODEL "convoy.model"
#define METADATA_IMAGE_SIZE "convoy.image_size"
#define METADATA_CLASSES "convoy.class_names" /* a JSON list */
#define METADATA_GRAPH "convoy.graph"         /* models/stored_graph.h */
#define METADATA_BUILTIN "convoy.builtin"     /* present where the graph is what the model's name builds */

/* The validation split that the weights were trained under; "0" where there was none. */
#define METADATA_VAL_SPLIT "convoy.val_split"
#define METADATA_SPLIT_SEED "convoy.split_seed"
#define METADATA_SPLIT_RULE "convoy.split_rule"

/* An architecture that no built-in model computes, as its library names it. */
#define METADATA_FOREIGN "convoy.foreign_architecture"
/* The epsilon of all batch norms, where the built-in model has another. */
#define METADATA_NORM_EPSILON "convoy.norm_epsilon"
/* Present where the class names are for people to read, and need not be those of a data set's folders. */
#define METADATA_NAMES_DESCRIBE "convoy.names_describe"

/* The text of METADATA_CLASSES, which the caller frees; NULL for no names. */
convoy_status cvy_weights_format_names(const char *const *names, int count, char **text, convoy_error *err);
