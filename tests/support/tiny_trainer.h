/* A trainer of a two-layer network, made through the public API alone. */
#pragma once

#include "convoy/trainer.h"

enum { TINY_SIDE = 6, TINY_CLASSES = 3, TINY_IMAGE_VALUES = TINY_SIDE * TINY_SIDE * 3 };

typedef struct {
    convoy_model *model;
    convoy_trainer *trainer;
    char folder[64]; /* empty at first, and removed with all that it holds */
} Tiny;

/* Options from words such as "batch=8 lr=0.5". The caller destroys them. */
convoy_options *options_from(const char *words);

Tiny tiny_create(void);
/* Replaces the trainer. The words are formatted as by printf. */
convoy_status tiny_start(Tiny *tiny, convoy_task task, convoy_error *err, const char *words, ...)
    __attribute__((format(printf, 4, 5)));
void tiny_destroy(Tiny *tiny);

/* Saves the model, reads its parameters back end to end in PyTorch's order, and returns their number. */
int64_t tiny_parameters(Tiny *tiny, float *values, int64_t capacity);
