#include "weights/foreign_names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

/* Where a name's first part is in a list of words, with a space around each; NULL where it is not. */
static const char *find_word(const char *words, const char *name) {
    char word[40];
    size_t length = strcspn(name, ".");
    if (length > sizeof word - 3)
        return NULL;
    snprintf(word, sizeof word, " %.*s ", (int)length, name);
    return strstr(words, word);
}

static const char *next_part(const char *name) {
    name += strcspn(name, ".");
    return name + (*name == '.');
}

void cvy_name_unwrap(char *name) {
    static const char wrappers[] =
        " module _orig_mod _checkpoint_wrapped_module _fsdp_wrapped_module _module ";
    bool is_densenet = strstr(name, "denselayer");
    char *end = name;
    for (const char *part = name, *next; *part; part = next) {
        next = next_part(part);
        if (*next && find_word(wrappers, part))
            continue;
        /* torchvision's DenseNet files still have "norm.1" for "norm1". */
        bool joins = is_densenet && find_word(" norm conv ", part) && isdigit((unsigned char)*next);
        memmove(end, part, (size_t)(next - part));
        end += next - part - joins;
    }
    *end = '\0';
}

bool cvy_name_ends_with(const char *name, const char *ending) {
    size_t length = strlen(name), ending_length = strlen(ending);
    return length >= ending_length && strcmp(name + length - ending_length, ending) == 0 &&
           (length == ending_length || name[length - ending_length - 1] == '.');
}

bool cvy_name_is_bookkeeping(const char *name) {
    /* convoy's own, Inception's auxiliary heads, and what is kept beside a network by those who train it. */
    static const char words[] = " optimizer checksum aux1 aux2 AuxLogits n_averaged total_ops total_params "
                                "criterion loss loss_fn ";
    return cvy_name_ends_with(name, BATCH_COUNTER) || find_word(words, name);
}

bool cvy_name_is_of_head(const char *name) {
    static const char words[] = " fc fc1 fc2 fc3 classifier head heads last_linear linear logits out output ";
    return find_word(words, name);
}

static const ForeignLayout layouts[] = {
    {"transformers", "embedder.embedder.convolution.weight", " embedder encoder layer shortcut "},
    {"transformers", "embeddings.patch_embeddings.weight",
     " embeddings encoder downsampling_layer layers dwconv layernorm pwconv1 pwconv2 "},
    {"timm", "conv_stem.weight",
     " conv_stem conv_pw bn1 conv_dw blocks conv_head bn2 se conv_reduce conv_expand conv_pwl bn3 ", true},
    {"timm", "stem.0.weight", " stem stages downsample blocks conv_dw norm fc1 fc2 head "},
    {"timm", "stem.conv.weight", " stem s1 s2 s3 s4 conv1 conv2 se conv3 downsample ", true},
};

const ForeignLayout *cvy_foreign_layout(const TensorFile *file, const StoredTensor **first) {
    const ForeignLayout *found = NULL;
    for (int64_t i = 0; i < file->tensors.count; i++)
        for (int row = 0; row < CVY_COUNT_OF(layouts); row++) {
            const StoredTensor *tensor = &file->tensors.items[i];
            if (cvy_name_ends_with(tensor->name, layouts[row].first_tensor) &&
                (!found || strlen(tensor->name) < strlen((*first)->name))) {
                found = &layouts[row];
                *first = tensor;
            }
        }
    return found;
}

static int by_order(const void *left, const void *right, void *words) {
    const char *a = (*(const StoredTensor *const *)left)->name,
               *b = (*(const StoredTensor *const *)right)->name;
    while (*a && strncmp(a, b, strcspn(a, ".") + 1) == 0) {
        a = next_part(a);
        b = next_part(b);
    }
    const char *first = find_word(words, a), *second = find_word(words, b);
    if (first && second)
        return (first > second) - (first < second);
    return first || second ? (first ? -1 : 1) : strverscmp(a, b);
}

void cvy_foreign_sort(const ForeignLayout *layout, const StoredTensor **tensors, size_t count) {
    qsort_r(tensors, count, sizeof *tensors, by_order, (void *)layout->words);
}

bool cvy_foreign_is_kind(const TensorFile *file, const StoredTensor *tensor, const Variable *variable) {
    const char *dot = strrchr(tensor->name, '.'), *own_dot = strrchr(variable->name, '.');
    if (!dot || !own_dot)
        return false;
    if (strcmp(own_dot, ".layer_scale") == 0)
        return strcmp(dot, ".gamma") == 0 || strcmp(dot, ".layer_scale_parameter") == 0;
    if (strcmp(dot, own_dot) != 0)
        return false;
    /* A bias is a layer's where its weight is a matrix, and else a norm's. */
    char name[256];
    snprintf(name, sizeof name, "%.*s.weight", (int)(dot - tensor->name), tensor->name);
    const StoredTensor *weight = strcmp(dot, ".bias") == 0 ? cvy_tensor_file_find(file, name) : NULL;
    return !weight || (weight->rank > 1) == (variable[-1].rank > 1);
}
