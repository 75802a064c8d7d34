/* A listing's sorted entries, seen as folders. */
#pragma once

#include "data/index/listing.h"

/* A folder: a run of entries whose names all begin with the same `skip` bytes, its path. */
typedef struct {
    const Listing *listing;
    Entry *entries;
    int64_t count;
    int skip, name_bytes, depth;
    int64_t images, loose_images; /* at any depth, and in no subfolder */
} Tree;
typedef CVY_ARRAY(Tree) Trees;

Tree cvy_tree_root(const Listing *listing, const Entries *entries);
/* The folder whose path from `tree` is the first `length` bytes of `path`. It is empty if there is none. */
Tree cvy_tree_at(const Tree *tree, const char *path, size_t length);
/* Replaces `folders` by the folders directly in `tree`. */
convoy_status cvy_tree_folders(const Tree *tree, bool with_empty, Trees *folders, convoy_error *err);

/* Neither is terminated. Use them as "%.*s", with `skip` and `name_bytes`. */
static inline const char *cvy_tree_path(const Tree *tree) {
    return tree->count ? cvy_entry_name(tree->listing, tree->entries) : "";
}

static inline const char *cvy_tree_name(const Tree *tree) {
    return cvy_tree_path(tree) + (tree->skip ? tree->skip - 1 - tree->name_bytes : 0);
}

/* An entry's path from the folder. */
static inline const char *cvy_tree_entry(const Tree *tree, int64_t i) {
    return cvy_name_in_pass(tree->listing, tree->entries, tree->count, i) + tree->skip;
}
