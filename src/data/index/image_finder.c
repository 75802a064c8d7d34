#include "data/index/image_finder.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/sizes.h"

/* Of the images that end alike, only so many are compared. Those that the ending names in full come first. */
enum { MAX_COMPARED = 32 };

/* A path in the form in which it is compared: with slashes and composed accents, its extension set apart. */
typedef struct {
    char text[PATH_MAX];
    int stem_bytes, parts;
} Spelling;

static void spell(const char *path, Spelling *out) {
    bool is_ascii = true;
    for (const char *at = path; *at; at++)
        is_ascii &= (uint8_t)*at < 0x80;
    char *composed = is_ascii ? NULL : cvy_compose(path);
    const char *from = composed ? composed : path;
    while (from[0] == '.' && (from[1] == '/' || from[1] == '\\'))
        from += 2;
    int length = 0, dot = -1;
    for (out->parts = 1; from[length] && length + 1 < PATH_MAX; length++) {
        out->text[length] = from[length] == '\\' ? '/' : from[length];
        out->parts += out->text[length] == '/';
        dot = from[length] == '.' ? length : dot;
    }
    out->text[length] = '\0';
    out->stem_bytes = dot >= 0 && cvy_image_has_extension(out->text + dot) ? dot : length;
    free(composed);
}

/* Where its last `parts` parts begin. */
static int ending_of(const Spelling *path, int parts) {
    int at = path->stem_bytes;
    while (at > 0 && (path->text[at - 1] != '/' || --parts > 0))
        at--;
    return at;
}

static int32_t *chain_of(const EndingMap *map, const Spelling *path, int begin) {
    return &map->first[cvy_hash(0, path->text + begin, (size_t)(path->stem_bytes - begin)) & map->mask];
}

static convoy_status fill_map(const Tree *tree, int parts, EndingMap *map, convoy_error *err) {
    for (map->mask = 15; map->mask < (uint64_t)tree->images;)
        map->mask = 2 * map->mask + 1;
    map->first = calloc(map->mask + 1, sizeof(int32_t));
    map->next = calloc((size_t)tree->count + 1, sizeof(int32_t));
    if (!map->first || !map->next)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < tree->count; i++) {
        if (tree->entries[i].label < NO_LABEL)
            continue;
        Spelling path;
        spell(cvy_tree_entry(tree, i), &path);
        if (path.parts < parts)
            continue;
        int32_t *link = chain_of(map, &path, ending_of(&path, parts));
        for (int passed = 0; path.parts > parts && *link && passed < MAX_COMPARED; passed++)
            link = &map->next[*link];
        map->next[i + 1] = *link;
        *link = (int32_t)i + 1;
    }
    return CONVOY_OK;
}

/* Only the outermost folder may have other words beside the split's, as train_images has: further in, those
 * are classes. */
static SplitRole role_of_path(const char *path) {
    SplitRole role = ROLE_NONE;
    for (const char *part = path, *slash; !role && (slash = strchr(part, '/')); part = slash + 1)
        role = (part == path ? cvy_split_role : cvy_exact_role)(part, (size_t)(slash - part));
    return role;
}

convoy_status cvy_finder_open(ImageFinder *finder, const Tree *tree, SplitRole role, convoy_error *err) {
    *finder = (ImageFinder){*tree, .roles = calloc((size_t)tree->count + 1, 1)};
    if (!finder->roles)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0, last_folder_bytes = -1; i < tree->count; i++) {
        const char *path = cvy_tree_entry(tree, i);
        int64_t folder_bytes = basename(path) - path;
        bool is_beside_last = folder_bytes == last_folder_bytes &&
                              memcmp(path, cvy_tree_entry(tree, i - 1), (size_t)folder_bytes) == 0;
        finder->roles[i] = is_beside_last ? finder->roles[i - 1] : (uint8_t)role_of_path(path);
        last_folder_bytes = folder_bytes;
        if (finder->roles[i] == role && tree->entries[i].label >= NO_LABEL)
            finder->own_role = role;
    }
    return CONVOY_OK;
}

/* 0 if the image is not meant. The whole path counts for more than the extension. */
static int fit(const ImageFinder *finder, const Spelling *name, int parts, int64_t image) {
    Spelling path;
    spell(cvy_tree_entry(&finder->tree, image), &path);
    int begin = ending_of(&path, parts), name_begin = ending_of(name, parts),
        length = path.stem_bytes - begin;
    if (length != name->stem_bytes - name_begin ||
        memcmp(path.text + begin, name->text + name_begin, (size_t)length) != 0)
        return 0;
    bool is_foreign = finder->own_role && finder->roles[image] && finder->roles[image] != finder->own_role;
    if (begin > 0 && (is_foreign || (name_begin > 0 && parts < FINDER_MAX_PARTS)))
        return 0;
    return 1 + 2 * (begin == 0) + (strcmp(path.text + path.stem_bytes, name->text + name->stem_bytes) == 0);
}

convoy_status cvy_finder_find(ImageFinder *finder, const char *name, int64_t found[2], convoy_error *err) {
    Spelling wanted;
    spell(name, &wanted);
    found[0] = found[1] = NO_IMAGE;
    for (int parts = (int)cvy_min(wanted.parts, FINDER_MAX_PARTS), best = 0; parts > 0 && !best; parts--) {
        EndingMap *map = &finder->by_parts[parts - 1];
        if (!map->next)
            CVY_TRY(fill_map(&finder->tree, parts, map, err));
        assert(map->next);
        int32_t place = *chain_of(map, &wanted, ending_of(&wanted, parts));
        for (int compared = 0; place && compared < 2 * MAX_COMPARED; place = map->next[place], compared++) {
            int score = fit(finder, &wanted, parts, place - 1);
            if (score > best)
                best = score, found[0] = place - 1, found[1] = NO_IMAGE;
            else if (score == best && best)
                found[1] = place - 1;
        }
    }
    return CONVOY_OK;
}

void cvy_finder_release(ImageFinder *finder) {
    for (int i = 0; i < FINDER_MAX_PARTS; i++) {
        free(finder->by_parts[i].first);
        free(finder->by_parts[i].next);
    }
    free(finder->roles);
}
