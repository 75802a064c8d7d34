#include "data/index/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/index/columns.h"
#include "data/index/devkit.h"
#include "data/index/labels.h"

enum { MAX_SPLITS = 64 };

typedef struct {
    const Reading *reading;
    Columns columns;
    ImageFinder finder;
    int32_t *images; /* by row: its image's place in the tree, or NO_IMAGE */
    bool splits_by_folder;
} Matching;

convoy_status cvy_table_read(const char *path, TextTable *text, convoy_error *err) {
    Bytes contents = {0};
    convoy_status status = cvy_read_labels_text(path, &contents, err);
    if (status == CONVOY_OK)
        status = cvy_text_parse(path, contents.items, contents.count, TEXT_CSV, text, err);
    free(contents.items);
    CVY_TRY(status);
    int64_t kept = 0;
    for (int64_t i = 0; i < text->rows.count; i++)
        if (strncmp(text->rows.items[i].fields[0], "```", 3) != 0) /* pasted with its code fence */
            text->rows.items[kept++] = text->rows.items[i];
    text->rows.count = kept;
    return kept
               ? CONVOY_OK
               : CVY_FAIL(err, CONVOY_ERROR_INPUT,
                          "%s holds no labels; give a row for each image, with its name and its class", path);
}

convoy_status cvy_table_add_outsiders(const TextTable *text, Listing *listing, convoy_error *err) {
    char root[PATH_MAX] = "", path[PATH_MAX];
    size_t root_bytes = realpath(listing->root, root) ? strlen(root) : 0;
    int64_t listed = listing->entries.count, kept = 0;
    for (int64_t i = 0; i < text->fields.count; i++) {
        const char *name = text->fields.items[i];
        bool is_outside = *name == '/' ? strncmp(name, root, root_bytes) != 0 || name[root_bytes] != '/'
                                       : strncmp(name, "../", 3) == 0;
        if (is_outside && cvy_image_has_extension(name) &&
            access(cvy_listing_path(listing, name, path), F_OK) == 0)
            CVY_TRY(
                cvy_listing_add(listing, name, "", (Entry){.archive = LOOSE_FILE, .label = NO_LABEL}, err));
    }
    if (listing->entries.count == listed)
        return CONVOY_OK;
    cvy_listing_sort(listing, 0);
    Entry *entries = listing->entries.items;
    for (int64_t i = 0; i < listing->entries.count; i++)
        if (kept == 0 ||
            strcmp(cvy_entry_name(listing, &entries[kept - 1]), cvy_entry_name(listing, &entries[i])) != 0)
            entries[kept++] = entries[i];
    listing->entries.count = kept;
    return CONVOY_OK;
}

/* In a list of classes, line k is for the image whose name ends in the number k. */
static convoy_status match_by_number(Matching *matching, convoy_error *err) {
    Columns *columns = &matching->columns;
    const Tree *tree = &matching->finder.tree;
    bool all_numbers = true;
    for (int64_t i = 0; i < columns->text->rows.count; i++)
        all_numbers &= cvy_name_number(columns->text->rows.items[i].fields[0]) >= 0;
    if (all_numbers)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds bare numbers, which may be the devkit's IDs or class indices; give the "
                        "whole devkit, or put each image's name before its index",
                        columns->path);
    columns->label = 0;
    for (int64_t i = 0; i < tree->count; i++) {
        const char *name = cvy_tree_entry(tree, i),
                   *end = cvy_image_has_extension(name) ? strrchr(name, '.') : strchr(name, '\0');
        while (end > name && end[-1] >= '0' && end[-1] <= '9')
            end--;
        long long row = strtoll(end, NULL, 10) - 1;
        if (tree->entries[i].label == NO_LABEL && row >= 0 && row < columns->text->rows.count)
            matching->images[row] = (int32_t)i;
    }
    return CONVOY_OK;
}

static convoy_status match_by_name(Matching *matching, convoy_error *err) {
    const Columns *columns = &matching->columns;
    ImageFinder *finder = &matching->finder;
    unsigned roles = 0;
    for (int64_t i = columns->first_row, found[2]; i < columns->text->rows.count; i++) {
        const TextRow *row = &columns->text->rows.items[i];
        CVY_TRY(cvy_finder_find(finder, cvy_cell(row, columns->file), found, err));
        if (found[1] != NO_IMAGE)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s, line %d may mean %.200s or %.200s; give their folder as `images`, or more "
                            "of the path in the table",
                            columns->path, row->line, cvy_tree_entry(&finder->tree, found[0]),
                            cvy_tree_entry(&finder->tree, found[1]));
        matching->images[i] = (int32_t)found[0];
        roles |= found[0] == NO_IMAGE ? 0 : 1u << finder->roles[found[0]];
    }
    /* Without a column of splits, the images may still lie in the folders of several. */
    matching->splits_by_folder = columns->split == NO_COLUMN && !finder->own_role &&
                                 !(roles & 1u << ROLE_NONE) && (roles & (roles - 1));
    return CONVOY_OK;
}

/* Empty where it is in none. */
static const char *split_of_row(const Matching *matching, int64_t row) {
    if (!matching->splits_by_folder)
        return cvy_row_split(&matching->columns, &matching->columns.text->rows.items[row]);
    return matching->images[row] == NO_IMAGE ? ""
                                             : cvy_role_names[matching->finder.roles[matching->images[row]]];
}

static convoy_status choose_split(const Matching *matching, const char **split, convoy_error *err) {
    const Reading *reading = matching->reading;
    const Columns *columns = &matching->columns;
    convoy_dataset *set = reading->set;
    *split = NULL;
    if ((columns->split == NO_COLUMN && !matching->splits_by_folder) || cvy_is_none(reading->choices.split))
        return CONVOY_OK;
    cvy_class_names_release(&set->splits);
    for (int64_t i = columns->first_row; i < columns->text->rows.count; i++) {
        const char *name = split_of_row(matching, i);
        if (!*name && !matching->splits_by_folder && matching->images[i] != NO_IMAGE)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s, line %d is in no split; fill it in, or give `split=none`", columns->path,
                            columns->text->rows.items[i].line);
        if (!*name || cvy_class_names_find(&set->splits, name, strlen(name)) >= 0)
            continue;
        if (set->splits.count == MAX_SPLITS)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s names more than %d splits; give `split=none`",
                            columns->path, MAX_SPLITS);
        CVY_TRY(cvy_class_names_add(&set->splits, name, strlen(name), err));
        cvy_class_names_sort(&set->splits);
    }
    CVY_TRY(cvy_split_choose(&set->splits, &reading->options, &reading->choices, &set->split, err));
    *split = set->splits.items[set->split];
    /* A mistyped cell would otherwise take its image out of every run. */
    for (int64_t i = columns->first_row; i < columns->text->rows.count && !reading->choices.split; i++) {
        const char *name = split_of_row(matching, i);
        SplitRole role = cvy_split_role(name, strlen(name));
        if (*name && strcmp(name, *split) != 0 && (!role || role == cvy_split_role(*split, strlen(*split)))) {
            cvy_log(&set->logger, CONVOY_LOG_WARNING,
                    "%s: left out the rows of the split '%.80s', such as line %d; respell them if they "
                    "belong to '%.80s'",
                    columns->path, name, columns->text->rows.items[i].line, *split);
            break;
        }
    }
    return CONVOY_OK;
}

/* Leaves in each image's entry the position of its label in the table's characters. */
static convoy_status label_images(const Matching *matching, const char *split, convoy_error *err) {
    const Columns *columns = &matching->columns;
    const Tree *tree = &matching->finder.tree;
    convoy_dataset *set = matching->reading->set;
    const char *texts = columns->text->characters;
    const TextRow *first_missing = NULL;
    for (int64_t i = columns->first_row; i < columns->text->rows.count; i++) {
        const TextRow *row = &columns->text->rows.items[i];
        const char *own_split = split ? split_of_row(matching, i) : "", *label = texts;
        bool is_other = *own_split && strcmp(own_split, split) != 0;
        if (matching->images[i] == NO_IMAGE) {
            first_missing = first_missing || is_other ? first_missing : row;
            set->rows_without_image += !is_other;
            continue;
        }
        if (!is_other && !matching->reading->choices.without_labels)
            CVY_TRY(cvy_row_label(columns, row, &label, err));
        int32_t *mark = &tree->entries[matching->images[i]].label;
        if (*mark != NO_LABEL &&
            (is_other != (*mark == OTHER_SPLIT) || (!is_other && strcmp(texts + *mark, label) != 0)))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s, line %d gives %.200s a second %s; keep one of its rows", columns->path,
                            row->line, cvy_tree_entry(tree, matching->images[i]),
                            is_other || *mark == OTHER_SPLIT ? "split" : "class");
        *mark = is_other ? OTHER_SPLIT : (int32_t)(label - texts);
    }
    if (first_missing)
        cvy_log(&set->logger, CONVOY_LOG_WARNING,
                "%s: left out %" PRId64 " row%s whose image is not there, such as line %d (%.200s)",
                columns->path, set->rows_without_image, set->rows_without_image == 1 ? "" : "s",
                first_missing->line, cvy_cell(first_missing, columns->file < 0 ? 0 : columns->file));
    return CONVOY_OK;
}

/* Images in the folders of other splits are not this table's to list. */
static void keep_labelled(const Matching *matching) {
    const Tree *tree = &matching->finder.tree;
    convoy_dataset *set = matching->reading->set;
    unsigned roles = 1u << ROLE_NONE;
    for (int64_t i = 0; i < tree->count; i++)
        roles |= tree->entries[i].label >= 0 ? 1u << matching->finder.roles[i] : 0;
    set->samples.count = 0;
    for (int64_t i = 0; i < tree->count; i++)
        if (tree->entries[i].label >= 0)
            set->samples.items[set->samples.count++] = tree->entries[i];
        else if (tree->entries[i].label == NO_LABEL && roles >> matching->finder.roles[i] & 1 &&
                 set->images_without_row++ == 0)
            snprintf(set->image_without_row, sizeof set->image_without_row, "%s", cvy_tree_entry(tree, i));
    if (set->images_without_row)
        cvy_log(&set->logger, CONVOY_LOG_WARNING,
                "%s: left out %" PRId64 " image%s without a row, such as %.200s", matching->columns.path,
                set->images_without_row, set->images_without_row == 1 ? "" : "s", set->image_without_row);
}

static convoy_status match(Matching *matching, const Tree *tree, convoy_error *err) {
    const Reading *reading = matching->reading;
    convoy_dataset *set = reading->set;
    Columns *columns = &matching->columns;
    const char *name = basename(columns->path), *split;
    bool is_the_data = columns->path == reading->options.path;
    for (int64_t i = 0; i < tree->count; i++) /* the table's labels go before any that came with the images */
        tree->entries[i].label = tree->entries[i].label >= 0 ? NO_LABEL : tree->entries[i].label;
    CVY_TRY(cvy_finder_open(&matching->finder, tree, cvy_split_role(name, strlen(name)), err));
    CVY_TRY(cvy_columns_find(columns, &matching->finder, &reading->choices, err));
    memset(matching->images, NO_IMAGE, (size_t)columns->text->rows.count * sizeof(int32_t));
    if (columns->file != NO_COLUMN)
        CVY_TRY(match_by_name(matching, err));
    else if (columns->width == 1 && !is_the_data)
        CVY_TRY(match_by_number(matching, err));
    int64_t first = columns->first_row;
    while (first < columns->text->rows.count && matching->images[first] == NO_IMAGE)
        first++;
    if (first == columns->text->rows.count)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "no row of %s names one of the %" PRId64 " images in %s; check the table%s",
                        columns->path, tree->images, tree->listing->root,
                        is_the_data ? ", or give the images' folder as `images`" : "");
    set->key_parts = 1;
    for (const char *at = cvy_cell(&columns->text->rows.items[first], columns->file); *at; at++)
        set->key_parts += *at == '/' || *at == '\\';
    CVY_TRY(choose_split(matching, &split, err));
    CVY_TRY(label_images(matching, split, err));
    keep_labelled(matching);
    if (set->samples.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s: no image of the split '%s' is in %s; check `images`",
                        columns->path, split ? split : "", tree->listing->root);
    return reading->choices.without_labels
               ? CONVOY_OK
               : cvy_label_by_text(set, columns->text->characters, !is_the_data, err);
}

convoy_status cvy_table_label(const Reading *reading, const char *path, TextTable *text, const Tree *tree,
                              convoy_error *err) {
    Matching matching = {reading, {path, text}, .images = malloc((size_t)text->rows.count * sizeof(int32_t))};
    convoy_status status = matching.images ? match(&matching, tree, err) : CVY_OUT_OF_MEMORY(err);
    cvy_finder_release(&matching.finder);
    free(matching.images);
    return status;
}
