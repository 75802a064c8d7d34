#include "data/index/side_files.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/splits.h"

/* Drops the outermost folder on the way to a run that holds no image, or failing that the run's own. */
static void drop_run(const Reading *reading, const Tree *root, const char *path, size_t length,
                     bool is_whole_path) {
    Tree folder = *root;
    for (const char *part = path; folder.images > 0 && part < path + length; part += folder.name_bytes + 1)
        folder = cvy_tree_at(&folder, part, strcspn(part, "/"));
    if (folder.depth == 0 || folder.images > (is_whole_path ? folder.loose_images : 0))
        return;
    if (folder.images > 0)
        cvy_log(&reading->set->logger, CONVOY_LOG_WARNING,
                "%s: left out %.*s and its %" PRId64 " images, as it is the folder of a run",
                reading->options.path, folder.skip, cvy_tree_path(&folder), folder.images);
    for (int64_t i = 0; i < folder.count; i++)
        folder.entries[i].label = LEFT_OUT;
}

/* The output folder may not be there yet, while one on the way to it is. */
static void drop_output(const Reading *reading, const Tree *root) {
    char given[PATH_MAX], out[PATH_MAX], data[PATH_MAX];
    snprintf(given, sizeof given, "%s", reading->choices.out);
    bool exists = true;
    for (; !realpath(given, out); exists = false) {
        if (!strrchr(given, '/'))
            return;
        *strrchr(given, '/') = '\0';
    }
    size_t length = realpath(root->listing->root, data) ? strlen(data) : 0;
    if (length > 0 && strncmp(out, data, length) == 0 && out[length] == '/')
        drop_run(reading, root, out + length + 1, strlen(out + length + 1), exists);
}

convoy_status cvy_side_files_take(Reading *reading, convoy_error *err) {
    Entries *entries = &reading->set->samples;
    Tree root = cvy_tree_root(&reading->set->store->listing, entries);
    if (reading->choices.out)
        drop_output(reading, &root);
    for (int64_t i = 0; i < root.count; i++) {
        const char *name = root.entries[i].label == SIDE_FILE ? cvy_tree_entry(&root, i) : "";
        if (cvy_is_run_file(name))
            drop_run(reading, &root, name, (size_t)(basename(name) - name), true);
    }
    entries->count = 0;
    for (int64_t i = 0; i < root.count; i++) {
        if (root.entries[i].label == SIDE_FILE && !CVY_PUSH(reading->side_files, root.entries[i]))
            return CVY_OUT_OF_MEMORY(err);
        if (root.entries[i].label != SIDE_FILE && root.entries[i].label != LEFT_OUT)
            entries->items[entries->count++] = root.entries[i];
    }
    return CONVOY_OK;
}

static const char *side_file(const Reading *reading, int64_t i) {
    return cvy_entry_name(&reading->set->store->listing, &reading->side_files.items[i]);
}

/* Whether the file lies in the tree's folder, or in one above it. */
static bool is_on_the_way(const char *name, const Tree *tree) {
    size_t folder_bytes = (size_t)(basename(name) - name);
    return folder_bytes <= (size_t)tree->skip && strncmp(name, cvy_tree_path(tree), folder_bytes) == 0;
}

static bool has_split(const convoy_dataset *set, SplitRole role) {
    for (int64_t i = 0; i < set->splits.count; i++)
        if (cvy_split_role(set->splits.items[i], strlen(set->splits.items[i])) == role)
            return true;
    return false;
}

convoy_status cvy_side_files_check_archives(const Reading *reading, const Tree *root, const Tree *classes,
                                            bool folders_are_classes, convoy_error *err) {
    int64_t unread = 0;
    char path[PATH_MAX];
    for (int64_t i = 0; i < reading->side_files.count; i++) {
        const char *name = side_file(reading, i), *base = basename(name);
        size_t stem_bytes = cvy_archive_stem_bytes(name);
        if (!stem_bytes || strstr(base, "devkit") || cvy_tree_at(root, name, stem_bytes).count > 0)
            continue;
        SplitRole role = cvy_split_role(base, strlen(base));
        bool is_split = role && !has_split(reading->set, role) &&
                        (role != ROLE_TEST || reading->options.split == CONVOY_SPLIT_VAL);
        bool is_class = folders_are_classes && base - name == classes->skip;
        if (is_on_the_way(name, classes) && (is_split || is_class))
            return CVY_FAIL(
                err, CONVOY_ERROR_INPUT,
                "%s is an archive that would not be read, and may be a %s; unpack it there, or move it away",
                cvy_listing_path(root->listing, name, path), is_split ? "split" : "class");
        if (unread++ == 0)
            cvy_listing_path(root->listing, name, path);
    }
    if (unread > 0)
        cvy_log(&reading->set->logger, CONVOY_LOG_WARNING,
                "%" PRId64 " archive%s among the images, such as %s, will not be read", unread,
                unread == 1 ? "" : "s", path);
    return CONVOY_OK;
}

const char *cvy_side_files_table(const Reading *reading, const Tree *tree, bool with_text_files) {
    const convoy_dataset *set = reading->set;
    const char *split = set->splits.count ? set->splits.items[set->split] : "", *best = NULL;
    SplitRole own_role = cvy_split_role(split, strlen(split));
    for (int64_t i = 0, best_score = 0; i < reading->side_files.count; i++) {
        const char *name = side_file(reading, i), *base = basename(name);
        SplitRole role = cvy_split_role(base, strlen(base));
        bool tells = role || strcasestr(base, "label") || strcasestr(base, "annot"),
             is_text = cvy_ends_with(base, ".txt");
        if (!cvy_is_table(name) || !is_on_the_way(name, tree) || (role && own_role && role != own_role) ||
            strcasestr(base, "submission") || (is_text && !(with_text_files && tells)))
            continue;
        int64_t score = 1 + !is_text + 2 * tells + 4 * (role && role == own_role);
        if (score > best_score)
            best_score = score, best = name;
    }
    return best;
}

const char *cvy_side_files_within(const Reading *reading, const Tree *tree) {
    Tree all = {tree->listing, reading->side_files.items, reading->side_files.count};
    Tree within = cvy_tree_at(&all, cvy_tree_path(tree), (size_t)tree->skip - 1);
    return within.count ? cvy_tree_path(&within) : NULL;
}
