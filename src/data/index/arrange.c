/* Reads a data set's structure from the names in its listing: top folders, train/ and val/, and classes. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "data/index/set.h"
#include "data/index/val_labels.h"

/* A run of entries whose names all begin with the same `skip` bytes. */
typedef struct {
    const Listing *listing;
    Entry *entries;
    int64_t count;
    size_t skip;
} Tree;

static const char *name_at(const Tree *tree, int64_t i) {
    return cvy_name_in_pass(tree->listing, tree->entries, tree->count, i) + tree->skip;
}

static bool is_image(const char *name) {
    return *name && name[strlen(name) - 1] != '/';
}

/* The first entry that does not sort before the first `length` bytes of `stem` followed by `last`. */
static int64_t lower_bound(const Tree *tree, const char *stem, size_t length, uint8_t last) {
    int64_t low = 0;
    for (int64_t high = tree->count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        const char *name = name_at(tree, middle);
        int order = strncmp(name, stem, length);
        if (order < 0 || (order == 0 && (uint8_t)name[length] < last))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* What is below the folder whose name is the first `length` bytes of `folder`. */
static Tree subtree(const Tree *tree, const char *folder, size_t length) {
    int64_t begin = lower_bound(tree, folder, length, '/'), end = lower_bound(tree, folder, length, '/' + 1);
    return (Tree){tree->listing, begin < end ? tree->entries + begin : NULL, end - begin,
                  tree->skip + length + 1};
}

typedef struct {
    int64_t loose_images, nested_images, folders; /* `folders` counts the outermost ones */
    const char *a_folder, *a_loose_image;
} Census;

static Census take_census(const Tree *tree) {
    Census census = {0};
    for (int64_t i = 0; i < tree->count; i++) {
        const char *name = name_at(tree, i), *slash = strchr(name, '/');
        if (slash && (!census.a_folder || strncmp(census.a_folder, name, (size_t)(slash - name) + 1) != 0)) {
            census.folders++;
            census.a_folder = name;
        }
        if (is_image(name) && slash) {
            census.nested_images++;
        } else if (is_image(name)) {
            census.loose_images++;
            census.a_loose_image = name;
        }
    }
    return census;
}

/* Skips an archive's single top folder, unless it is the only class. Further single folders are skipped only
 * if they hold nothing but folders, as after `tar cf pets.tar /data/pets`. */
static void skip_top_folders(Tree *tree, bool classes_are_folders) {
    Census here = take_census(tree);
    for (bool outermost = true;; outermost = false) {
        if (here.folders != 1 || here.loose_images > 0)
            return;
        Tree below = subtree(tree, here.a_folder, strcspn(here.a_folder, "/"));
        Census there = take_census(&below);
        if (classes_are_folders && (there.nested_images == 0 || (there.loose_images > 0 && !outermost)))
            return;
        *tree = below;
        here = there;
    }
}

/* A class may be called "train", too. It is a split only beside a validation folder, or if it holds classes
 * and has nothing but test/ beside it. */
static bool choose_split(Tree *tree, convoy_split split) {
    static const char *const val_names[] = {"val", "valid", "validation"};
    Tree train = subtree(tree, "train", 5);
    if (train.count == 0)
        return false;
    for (int i = 0; i < CVY_COUNT_OF(val_names); i++) {
        Tree val = subtree(tree, val_names[i], strlen(val_names[i]));
        if (val.count > 0) {
            *tree = split == CONVOY_SPLIT_VAL ? val : train;
            return true;
        }
    }
    bool holds_classes = tree->listing->numbered || take_census(&train).nested_images > 0;
    if (holds_classes && take_census(tree).folders == 1 + (subtree(tree, "test", 4).count > 0))
        *tree = train;
    return false;
}

static convoy_status add_numbered_classes(convoy_dataset *dataset, int32_t highest, convoy_error *err) {
    for (int32_t label = 0; label <= highest; label++) {
        char name[16];
        int length = snprintf(name, sizeof name, "%d", label);
        CVY_TRY(cvy_class_names_add(&dataset->classes, name, (size_t)length, err));
    }
    return CONVOY_OK;
}

static convoy_status label_by_number(convoy_dataset *dataset, const Tree *tree, convoy_error *err) {
    int32_t highest = 0;
    for (int64_t i = 0; i < tree->count; i++) {
        Entry *entry = &tree->entries[i];
        if (!is_image(name_at(tree, i)))
            continue;
        if (entry->label == NO_LABEL)
            *entry = (Entry){OFFSET_NO_LABEL, 0, entry->name, entry->archive, 0};
        highest = (int32_t)cvy_max(highest, entry->label);
    }
    return add_numbered_classes(dataset, highest, err);
}

static convoy_status label_by_folder(convoy_dataset *dataset, const Tree *tree, convoy_error *err) {
    const char *last = NULL;
    for (int64_t i = 0; i < tree->count; i++) {
        const char *name = name_at(tree, i), *slash = strchr(name, '/');
        if (slash && (!last || strncmp(last, name, (size_t)(slash - name) + 1) != 0)) {
            CVY_TRY(cvy_class_names_add(&dataset->classes, name, (size_t)(slash - name), err));
            last = name;
        }
    }
    /* Not sorted yet: the path "a-b/" comes before "a/", but the class "a" before "a-b". */
    cvy_class_names_sort(&dataset->classes);
    for (int64_t i = 0; i < tree->count; i++) {
        const char *name = name_at(tree, i), *slash = strchr(name, '/');
        tree->entries[i].label =
            slash ? cvy_class_names_find(&dataset->classes, name, (size_t)(slash - name)) : NO_LABEL;
    }
    return CONVOY_OK;
}

static convoy_status label_from_file(convoy_dataset *dataset, const Tree *tree, const char *path,
                                     convoy_error *err) {
    ValLabels labels;
    convoy_status status = cvy_val_labels_read(path, &labels, err);
    int64_t images = 0;
    for (int64_t i = 0; status == CONVOY_OK && i < tree->count; i++) {
        const char *name = name_at(tree, i);
        if (!is_image(name))
            continue;
        images++;
        tree->entries[i].label = cvy_val_labels_find(&labels, basename(name));
        if (tree->entries[i].label == NO_LABEL)
            status =
                CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has no label for %s; check --val-labels", path, name);
    }
    dataset->missing_images = cvy_max(labels.rows.count - images, 0);
    if (status == CONVOY_OK && dataset->missing_images > 0)
        cvy_log(&dataset->logger, CONVOY_LOG_WARNING,
                "%s labels %" PRId64 " images, but only %" PRId64 " are there", path, labels.rows.count,
                images);
    if (labels.numbered && status == CONVOY_OK) {
        dataset->store->listing.numbered = true;
        status = label_by_number(dataset, tree, err);
    } else {
        dataset->classes = labels.classes;
        labels.classes = (ClassNames){0};
    }
    cvy_val_labels_release(&labels);
    return status;
}

static convoy_status label(convoy_dataset *dataset, Tree *tree, const convoy_dataset_options *options,
                           convoy_error *err) {
    Census census = take_census(tree);
    const char *part = !dataset->has_val                    ? ""
                       : options->split == CONVOY_SPLIT_VAL ? "the validation folder of "
                                                            : "train/ in ";
    if (census.loose_images + census.nested_images == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s%s holds no images; expected CLASS/IMAGE.jpg, a folder for each class", part,
                        options->path);
    if (tree->listing->numbered)
        return label_by_number(dataset, tree, err);
    /* A lone folder of images is no class when their labels are given. */
    Tree bare = *tree;
    if (options->val_labels)
        skip_top_folders(&bare, false);
    if (options->val_labels && take_census(&bare).nested_images == 0) {
        *tree = bare;
        return label_from_file(dataset, tree, options->val_labels, err);
    }
    if (census.nested_images == 0)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s%s holds images but no class folders; put each class in a folder of its own, or give "
            "--val-labels for a validation set",
            part, options->path);
    if (census.loose_images > 0)
        cvy_log(&dataset->logger, CONVOY_LOG_WARNING,
                "%s%s: left out %" PRId64 " in no class folder, such as %s", part, options->path,
                census.loose_images, census.a_loose_image);
    return label_by_folder(dataset, tree, err);
}

convoy_status cvy_dataset_arrange(convoy_dataset *dataset, const convoy_dataset_options *options,
                                  convoy_error *err) {
    const Listing *listing = &dataset->store->listing;
    Tree tree = {listing, dataset->samples.items, dataset->samples.count, 0};
    if (listing->in_archives)
        skip_top_folders(&tree, !listing->numbered);
    if (choose_split(&tree, options->split)) {
        dataset->has_val = true;
        if (listing->in_archives)
            skip_top_folders(&tree, true); /* train.tar may hold train/ */
    }
    CVY_TRY(label(dataset, &tree, options, err));
    int64_t kept = 0;
    for (int64_t i = 0; i < tree.count; i++)
        if (is_image(name_at(&tree, i)) && tree.entries[i].label != NO_LABEL)
            dataset->samples.items[kept++] = tree.entries[i];
    dataset->samples.count = kept;
    return CONVOY_OK;
}
