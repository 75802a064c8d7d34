/* The one place that decides what a data set is. docs/data.md has the same rules, in this order:
 *
 *   1. Folders of runs are no data.
 *   2. A table that is given as the data says everything.
 *   3. A lone folder around the data is entered.
 *   4. Folders that are named as splits are splits, and one of them is entered.
 *   5. Labels are those that came with the images; else those of `val_labels`; else the folders' names.
 *
 * Where two readings are possible it stops, and names both. */
#include "data/index/arrange.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/labels.h"
#include "data/index/side_files.h"
#include "data/index/splits.h"
#include "data/index/table.h"

typedef struct {
    Reading *reading;
    Tree root, here;
    Trees folders; /* of `here`, with images in them */
    Trees inner;   /* room for the folders of one of those */
    bool labelled; /* some image of `here` came with its label */
    bool has_chosen_split;
} Descent;

static const char *place_of(const Tree *tree, char path[PATH_MAX]) {
    char relative[PATH_MAX];
    snprintf(relative, sizeof relative, "%.*s", tree->skip ? tree->skip - 1 : 0, cvy_tree_path(tree));
    return cvy_listing_path(tree->listing, relative, path);
}

static SplitRole role_of(const Tree *folder, bool exact) {
    return (exact ? cvy_exact_role : cvy_split_role)(cvy_tree_name(folder), (size_t)folder->name_bytes);
}

static bool is_nested(const Tree *folder) {
    return folder->images > folder->loose_images;
}

static convoy_status list_names(const Trees *folders, ClassNames *names, convoy_error *err) {
    cvy_class_names_release(names);
    for (const Tree *folder = folders->items; folder < folders->items + folders->count; folder++)
        CVY_TRY(cvy_class_names_add(names, cvy_tree_name(folder), (size_t)folder->name_bytes, err));
    return CONVOY_OK;
}

static convoy_status enter(Descent *descent, Tree folder, convoy_error *err) {
    descent->here = folder;
    descent->labelled = false;
    for (int64_t i = 0; i < folder.count && folder.listing->labels.count > 0 && !descent->labelled; i++)
        descent->labelled = folder.entries[i].label >= 0;
    return cvy_tree_folders(&folder, false, &descent->folders, err);
}

/* A class may be called "train" or "test_tube", so one name alone never decides. */
static bool are_splits(const Descent *descent) {
    const char *wanted = descent->reading->choices.split;
    unsigned roles = 0, exact_roles = 0;
    int64_t named = 0, nested = 0, count = descent->folders.count;
    for (const Tree *folder = descent->folders.items; folder < descent->folders.items + count; folder++) {
        if (wanted && strlen(wanted) == (size_t)folder->name_bytes &&
            memcmp(wanted, cvy_tree_name(folder), strlen(wanted)) == 0)
            return true;
        SplitRole role = role_of(folder, false);
        roles |= role ? 1u << role : 0;
        exact_roles |= role && role_of(folder, true) ? 1u << role : 0;
        named += role != ROLE_NONE;
        nested += role && is_nested(folder);
    }
    unsigned usual = 1u << ROLE_TRAIN | 1u << ROLE_VAL;
    return named == count || (exact_roles & usual) == usual ||
           (2 * named >= count && ((exact_roles & (exact_roles - 1)) || (nested && (roles & (roles - 1)))));
}

/* Finds a sign that the folders are no classes: two of them hold folders of the same names, or one is named
 * as a split and holds several. */
static convoy_status find_doubt(Descent *descent, char doubt[256], convoy_error *err) {
    const Tree *previous = NULL;
    *doubt = '\0';
    for (const Tree *folder = descent->folders.items;
         !*doubt && folder < descent->folders.items + descent->folders.count; folder++) {
        Trees *inner = &descent->inner;
        inner->count = 0;
        if (is_nested(folder))
            CVY_TRY(cvy_tree_folders(folder, false, inner, err));
        if (role_of(folder, true) && (inner->count > 1 || descent->labelled))
            snprintf(doubt, 256, "'%.*s' is named as a split, unlike the rest", folder->name_bytes,
                     cvy_tree_name(folder));
        if (inner->count < 2 || descent->labelled)
            continue;
        int shared = 0;
        for (const Tree *below = inner->items; previous && shared < 2 && below < inner->items + inner->count;
             below++)
            shared += cvy_tree_at(previous, cvy_tree_name(below), (size_t)below->name_bytes).images > 0;
        if (shared == 2)
            snprintf(doubt, 256, "'%.*s' and '%.*s' hold folders of the same names, such as '%.*s'",
                     previous->name_bytes, cvy_tree_name(previous), folder->name_bytes, cvy_tree_name(folder),
                     inner->items->name_bytes, cvy_tree_name(inner->items));
        previous = folder;
    }
    return CONVOY_OK;
}

/* Gives the folder to go on in, or NULL where `here` is the data. */
static convoy_status next_folder(Descent *descent, const Tree **next, convoy_error *err) {
    const Reading *reading = descent->reading;
    convoy_dataset *set = reading->set;
    const Tree *first = descent->folders.items;
    bool seeks_split = !descent->has_chosen_split && !cvy_is_none(reading->choices.split);
    *next = NULL;
    if (descent->folders.count == 1) {
        /* A lone folder of images is a class, unless its name says nothing or its labels are elsewhere. */
        bool is_nameless = cvy_is_one_of(cvy_tree_name(first), (size_t)first->name_bytes,
                                         "images|image|imgs|img|jpegimages|data|files") ||
                           (set->splits.count > 0 && role_of(first, true)) || descent->labelled ||
                           reading->options.val_labels;
        if (descent->here.loose_images < first->images &&
            (is_nameless || 2 * first->loose_images < first->images))
            *next = first;
        return *next && seeks_split && role_of(first, false)
                   ? list_names(&descent->folders, &set->splits, err)
                   : CONVOY_OK;
    }
    if (descent->folders.count > 1 && seeks_split && are_splits(descent)) {
        CVY_TRY(list_names(&descent->folders, &set->splits, err));
        CVY_TRY(cvy_split_choose(&set->splits, &reading->options, &reading->choices, &set->split, err));
        descent->has_chosen_split = true;
        *next = first + set->split;
        return CONVOY_OK;
    }
    char doubt[256], path[PATH_MAX];
    CVY_TRY(find_doubt(descent, doubt, err));
    if (*doubt && seeks_split)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the folders of %s may be splits or classes: %s; name the one to read with `split`, "
                        "or give `split=none` if they are no splits",
                        *descent->root.listing->root ? place_of(&descent->here, path) : reading->options.path,
                        doubt);
    if (*doubt && descent->has_chosen_split)
        cvy_log(&set->logger, CONVOY_LOG_WARNING, "the folders of %s are taken as classes, though %s",
                place_of(&descent->here, path), doubt);
    return CONVOY_OK;
}

static void warn_of_loose_images(const Descent *descent) {
    const Tree *here = &descent->here;
    int64_t first = 0;
    while (here->loose_images > 0 &&
           (here->entries[first].label < NO_LABEL || strchr(cvy_tree_entry(here, first), '/')))
        first++;
    if (here->loose_images > 0)
        cvy_log(&descent->reading->set->logger, CONVOY_LOG_WARNING,
                "%s: left out %" PRId64 " in no class folder, such as %s", descent->reading->options.path,
                here->loose_images, cvy_tree_entry(here, first) - here->skip);
}

static void keep_images(convoy_dataset *set, const Tree *tree) {
    set->samples.count = 0;
    for (int64_t i = 0; i < tree->count; i++)
        if (tree->entries[i].label >= NO_LABEL)
            set->samples.items[set->samples.count++] = tree->entries[i];
}

/* Two folders whose names differ only in how their accents are stored are one class. */
static convoy_status class_of_folder(const ClassNames *names, const Tree *folder, char **name,
                                     convoy_error *err) {
    char *own = strndup(cvy_tree_name(folder), (size_t)folder->name_bytes),
         *composed = own ? cvy_compose(own) : NULL;
    bool has_twin = composed && cvy_class_names_find(names, composed, strlen(composed)) >= 0;
    *name = has_twin ? composed : own;
    free(has_twin ? own : composed);
    return *name ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status label_by_folder(Descent *descent, ClassNames *spellings, ClassNames *by_folder,
                                     convoy_error *err) {
    convoy_dataset *set = descent->reading->set;
    Trees *folders = &descent->folders;
    CVY_TRY(cvy_tree_folders(&descent->here, true, folders, err));
    CVY_TRY(list_names(folders, spellings, err));
    /* Not sorted yet: the path "a-b/" comes before "a/", but the class "a" before "a-b". */
    cvy_class_names_sort(spellings);
    if (!CVY_RESERVE(*by_folder, folders->count))
        return CVY_OUT_OF_MEMORY(err);
    for (; by_folder->count < folders->count; by_folder->count++)
        CVY_TRY(class_of_folder(spellings, &folders->items[by_folder->count],
                                &by_folder->items[by_folder->count], err));
    CVY_TRY(cvy_class_names_copy(&set->classes, (const char *const *)by_folder->items, by_folder->count,
                                 false, err));
    cvy_class_names_sort(&set->classes);
    warn_of_loose_images(descent);
    char path[PATH_MAX];
    const char *table = cvy_side_files_table(descent->reading, &descent->here, false);
    if (table && !descent->root.listing->in_archives)
        cvy_log(&set->logger, CONVOY_LOG_INFO,
                "the classes are the folders; to take them from the table, give `data=%s`",
                cvy_listing_path(descent->root.listing, table, path));
    set->key_skipped_parts = descent->here.depth + 1;
    set->samples.count = 0;
    for (int64_t i = 0; i < folders->count; i++) {
        const Tree *folder = &folders->items[i];
        const char *other =
            folder->images == 0 && !set->unread_file ? cvy_side_files_within(descent->reading, folder) : NULL;
        set->unread_file = other ? strdup(cvy_listing_path(folder->listing, other, path)) : set->unread_file;
        int label = cvy_class_names_find(&set->classes, by_folder->items[i], strlen(by_folder->items[i]));
        for (const Entry *entry = folder->entries; entry < folder->entries + folder->count; entry++)
            if (entry->label == NO_LABEL)
                set->samples.items[set->samples.count++] =
                    (Entry){entry->offset, entry->size_bytes, entry->name, entry->archive, label};
    }
    return CONVOY_OK;
}

static convoy_status refuse_flat(const Descent *descent, convoy_error *err) {
    const Reading *reading = descent->reading;
    const Listing *listing = descent->root.listing;
    char images[PATH_MAX], path[PATH_MAX];
    const char *place = *listing->root ? place_of(&descent->here, images) : reading->options.path;
    const char *table = cvy_side_files_table(reading, &descent->here, true);
    const char *unsplit =
        descent->has_chosen_split ? " (or `split=none`, if the splits are in truth classes)" : "";
    if (table && reading->options.split == CONVOY_SPLIT_VAL)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds images but no class folders; if their labels are in the table beside them, "
                        "give `val-labels=%s`%s",
                        place, cvy_listing_path(listing, table, path),
                        listing->in_archives ? ", once it is unpacked" : "");
    if (table)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds images but no class folders; if their labels are in the table beside them, "
                        "give `data=%s` `images=%s`%s",
                        place, cvy_listing_path(listing, table, path), place,
                        listing->in_archives ? ", once they are unpacked" : "");
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s holds images but no class folders; put each class in a folder of its own, or give a "
                    "table of labels as `data`, or as `val-labels` for a validation set%s",
                    place, unsplit);
}

static convoy_status label_as_given(const Descent *descent, convoy_error *err) {
    const Reading *reading = descent->reading;
    convoy_dataset *set = reading->set;
    set->format = "webdataset";
    set->key_parts = 1;
    keep_images(set, &descent->here);
    CVY_TRY(cvy_label_by_text(set, descent->root.listing->labels.items, true, err));
    if (reading->options.split == CONVOY_SPLIT_TRAIN && !reading->choices.label_column && !set->numbered &&
        set->samples.count >= 10 && 10 * set->classes.count > 9 * set->samples.count)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s: nearly every image has a label of its own (%s), as with captions; name the "
                        "class's field with `label-column`",
                        reading->options.path, cvy_names_text(&set->classes).text);
    return CONVOY_OK;
}

static convoy_status label(Descent *descent, convoy_error *err) {
    const Reading *reading = descent->reading;
    convoy_dataset *set = reading->set;
    const char *split = set->splits.count ? set->splits.items[set->split] : "";
    bool is_training_split = descent->has_chosen_split && cvy_split_role(split, strlen(split)) == ROLE_TRAIN;
    const char *val_labels = is_training_split ? NULL : reading->options.val_labels;
    bool is_flat = descent->folders.count == 0 ||
                   (descent->folders.count == 1 && 2 * descent->here.loose_images > descent->here.images);
    CVY_TRY(cvy_side_files_check_archives(reading, &descent->root, &descent->here,
                                          !descent->labelled && (!is_flat || descent->here.images == 0),
                                          err));
    if (descent->here.images == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds no images; expected CLASS/IMAGE.jpg, a folder for each class",
                        reading->options.path);
    if (reading->choices.without_labels) {
        keep_images(set, &descent->here);
        return CONVOY_OK;
    }
    if (val_labels && (descent->labelled || !is_flat))
        cvy_log(&set->logger, CONVOY_LOG_WARNING,
                "%s is not read, since the images of %s have their classes already", val_labels,
                reading->options.path);
    if (descent->labelled)
        return label_as_given(descent, err);
    if (is_flat && !val_labels)
        return refuse_flat(descent, err);
    TextTable table = {0};
    ClassNames spellings = {0}, by_folder = {0};
    convoy_status status = is_flat ? cvy_table_read(val_labels, &table, err)
                                   : label_by_folder(descent, &spellings, &by_folder, err);
    if (status == CONVOY_OK && is_flat)
        status = cvy_table_label(reading, val_labels, &table, &descent->here, err);
    cvy_text_release(&table);
    cvy_class_names_release(&spellings);
    cvy_class_names_release(&by_folder);
    return status;
}

static convoy_status descend(Descent *descent, convoy_error *err) {
    Reading *reading = descent->reading;
    for (const Tree *next = &descent->root; next;) {
        CVY_TRY(enter(descent, *next, err));
        CVY_TRY(next_folder(descent, &next, err));
        if (next)
            warn_of_loose_images(descent);
    }
    snprintf(reading->folder, sizeof reading->folder, "%.*s", descent->here.skip,
             cvy_tree_path(&descent->here));
    return label(descent, err);
}

convoy_status cvy_dataset_arrange(Reading *reading, TextTable *table, convoy_error *err) {
    convoy_dataset *set = reading->set;
    convoy_status status = cvy_side_files_take(reading, err);
    Descent descent = {reading, cvy_tree_root(&set->store->listing, &set->samples)};
    if (status == CONVOY_OK)
        status = table ? cvy_table_label(reading, reading->options.path, table, &descent.root, err)
                       : descend(&descent, err);
    free(descent.folders.items);
    free(descent.inner.items);
    free(reading->side_files.items);
    CVY_TRY(status);
    const char *wanted = reading->choices.split;
    if (!wanted || cvy_is_none(wanted))
        return CONVOY_OK;
    if (set->splits.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s has no splits, so none is called '%.40s'; leave out `split`",
                        reading->options.path, wanted);
    return cvy_split_choose(&set->splits, &reading->options, &reading->choices, &set->split, err);
}
