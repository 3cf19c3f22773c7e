/* The types of settings: from a value's text to a field, and from a field to text. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#define COUNT_MAX 1000000000U
#define DURATION_DAYS_MAX 24

struct bounds {
    uint32_t least;
    uint32_t most; /* 0: all that the type holds */
    bool unlimited;
    const char *marks; /* what a text may hold beside letters and digits */
};

struct value_type {
    const char *placeholder; /* stands for the value in help and messages */
    const char *json_suffix; /* or NULL */
    /* Returns NULL, or a message that the caller frees; the field is then unchanged. */
    char *(*parse)(const char *word, const struct bounds *bounds, void *field);
    char *(*text)(const void *field);       /* the caller frees it */
    json_t *(*describe)(const void *field); /* NULL: the text serves in JSON too */
    size_t words;                           /* the most in a value; 0 stands for 1 */
    /* NULL, or whether a value that starts with this word has no other. */
    bool (*stands_alone)(const char *first);
    /* For a list, adds to it; what came before a fault stays added. */
    char *(*extend)(const char *value, void *field);
};

extern const struct value_type count_type;          /* uint32_t */
extern const struct value_type duration_type;       /* uint32_t, milliseconds */
extern const struct value_type auto_duration_type;  /* the same, or DURATION_AUTO */
extern const struct value_type switch_type;         /* bool */
extern const struct value_type lane_type;           /* enum lane */
extern const struct value_type mode_type;           /* enum mode */
extern const struct value_type balance_type;        /* enum balance */
extern const struct value_type on_down_type;        /* enum on_down */
extern const struct value_type proxy_version_type;  /* enum proxy_version */
extern const struct value_type resolve_family_type; /* enum resolve_family */
extern const struct value_type percent_type;        /* uint32_t */
extern const struct value_type agent_type;          /* uint32_t, a port */
extern const struct value_type port_range_type;     /* struct port_range */
extern const struct value_type http_address_type;   /* struct endpoint */
extern const struct value_type group_type;          /* char[CONFIG_NAME_MAX + 1] */

/* Reads a word of decimal digits only. A number past 32 bits reads as UINT32_MAX. */
bool parse_decimal(const char *word, uint32_t *number);
json_t *describe_number(const void *field);

/* In compound_values.c. */
extern const struct value_type multimax_type;     /* backend_config's multimax and its least */
extern const struct value_type check_type;        /* struct check_method */
extern const struct value_type check_status_type; /* struct span */
extern const struct value_type idle_timeout_type; /* struct span, milliseconds */
extern const struct value_type text_type;         /* const char *, interned */
extern const struct value_type path_type;         /* the same */
extern const struct value_type pool_type;         /* struct pool_size */
extern const struct value_type thresholds_type;   /* struct span */
extern const struct value_type fleet_type; /* the name and the URLs of a struct fleet_config */

/* In prefix_lists.c. */
extern const struct value_type priority_type;
extern const struct value_type accept_proxy_type;
/* These two serve `set`. A file's rules are gathered one by one, each with its file and line. */
extern const struct value_type allow_type;
extern const struct value_type deny_type;
