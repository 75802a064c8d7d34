#include "data/index/tree.h"

#include <string.h>

static Tree count_images(Tree tree) {
    for (int64_t i = 0; i < tree.count; i++)
        if (tree.entries[i].label >= NO_LABEL) {
            tree.images++;
            tree.loose_images += !strchr(cvy_tree_entry(&tree, i), '/');
        }
    return tree;
}

Tree cvy_tree_root(const Listing *listing, const Entries *entries) {
    return count_images((Tree){listing, entries->items, entries->count});
}

/* The first entry that does not sort before the first `length` bytes of `stem` followed by `last`. */
static int64_t lower_bound(const Tree *tree, const char *stem, size_t length, uint8_t last) {
    int64_t low = 0;
    for (int64_t high = tree->count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        const char *name = cvy_tree_entry(tree, middle);
        int order = strncmp(name, stem, length);
        if (order < 0 || (order == 0 && (uint8_t)name[length] < last))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Tree cvy_tree_at(const Tree *tree, const char *path, size_t length) {
    int64_t begin = lower_bound(tree, path, length, '/'), end = lower_bound(tree, path, length, '/' + 1);
    return count_images((Tree){tree->listing, begin < end ? tree->entries + begin : NULL, end - begin,
                               tree->skip + (int)length + 1, (int)length, tree->depth + 1});
}

convoy_status cvy_tree_folders(const Tree *tree, bool with_empty, Trees *folders, convoy_error *err) {
    folders->count = 0;
    for (int64_t i = 0; i < tree->count; i++) {
        const char *name = cvy_tree_entry(tree, i), *slash = strchr(name, '/');
        if (!slash)
            continue;
        Tree folder = cvy_tree_at(tree, name, (size_t)(slash - name));
        if ((folder.images > 0 || with_empty) && !CVY_PUSH(*folders, folder))
            return CVY_OUT_OF_MEMORY(err);
        i += folder.count - 1;
    }
    return CONVOY_OK;
}
