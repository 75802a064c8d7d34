/* All that a record says of its node, as one list of named figures. */
#pragma once

#include "records/records.h"

typedef enum {
    WEIGHED_AS_RATE,  /* a timed case: it must be steady, and keep up with its peers */
    WEIGHED_AS_PROBE, /* it must keep up with its peers */
    WEIGHED_AS_STOCK, /* inventory: it must be what its peers have */
    WEIGHED_APART     /* by a rule of its own, or by a requirement alone */
} Weighing;

typedef struct {
    const char *key, *name, *unit;
    Weighing weighing;
    double slack;     /* of a probe, what it may fall short beyond the tolerance; of a stock, in all */
    const char *part; /* likely at fault; the figure's place follows if it ends with a space */
} Quantity;

/* Ended by a NULL key. */
extern const Quantity cvy_quantities[];
/* NULL for an unknown key. */
const Quantity *cvy_quantity_find(const char *key);

typedef struct {
    const Quantity *quantity;
    char name[128]; /* "memory bandwidth of GPU 3" */
    char place[96]; /* "gpu_3", as it follows the quantity's key and a dot; may be empty */
    char part[112];
    const char *text;     /* of a stock that is no number; the value is then its hash */
    double value, spread; /* the spread is 0 where it is unknown */
} Figure;

typedef CVY_ARRAY(Figure) FigureList;

/* `place` is in words, such as "GPU 3", or empty. */
Figure cvy_figure_make(const char *key, const char *place, double value);
/* False when memory runs out. */
bool cvy_figures_read(const Record *record, FigureList *figures);
/* Small letters and digits, with one _ for whatever lies between them. */
void cvy_key_spell(char *key, size_t size, const char *words, size_t length);

typedef struct {
    char text[176];
} FigureText;

/* "12.5 GB/s". Use as cvy_figure_text(figure, value).text within one expression. */
FigureText cvy_figure_text(const Figure *figure, double value);
