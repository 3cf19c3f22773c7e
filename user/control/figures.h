/* The one table of the numbers in a view. It drives both status and the metrics. */
#pragma once

#include "base/reasons.h"
#include "core/view.h"

enum figure_kind {
    FIGURE_GAUGE,
    FIGURE_COUNTER,
    FIGURE_FLAG,
    FIGURE_LIMIT,
    FIGURE_STATE, /* an enumeration, shown as a flag for each of its values */
    FIGURE_HISTOGRAM,
};

struct figure {
    const char *status; /* its key in status; NULL if status tells it in another way */
    const char *metric; /* its name after the table's prefix */
    size_t offset;
    size_t size; /* of the field, or with a label of its first part */
    const char *help;

    const char *label;
    const struct reason *parts; /* the label's values */
    size_t part_count;
    size_t stride;        /* from one part's field to the next */
    unsigned first_state; /* the value that the first part stands for */

    enum figure_kind kind;
    bool rare;                         /* a brief status leaves it out while it is zero */
    bool (*applies)(const void *view); /* NULL: always */
};

struct figure_table {
    const char *prefix;
    const struct figure *rows;
    size_t count;
};

extern const struct figure_table conductor_figures; /* of a struct view */
extern const struct figure_table service_figures;   /* of a struct service_view */
extern const struct figure_table backend_figures;   /* of a struct backend_view */

extern const struct reason health_states[]; /* by enum health */
extern const struct reason modes[];         /* by enum mode */
extern const struct reason protocols[];     /* by enum pool_kind */

size_t figure_part_count(const struct figure *figure);
uint64_t figure_value(const struct figure *figure, const void *view, size_t part);
const struct histogram *figure_histogram(const struct figure *figure, const void *view);
bool figure_applies(const struct figure *figure, const void *view);

/* For a host name, the address that this view is of, or HOST:PORT while it has none. */
struct place_text backend_address_text(const struct backend_view *backend);
