/* The types whose value has several parts, or is free text. */
#pragma once

#include "config/values.h"

extern const struct value_type multimax_type;     /* backend_config's multimax and its least */
extern const struct value_type check_type;        /* struct check_method */
extern const struct value_type check_status_type; /* struct span */
extern const struct value_type idle_timeout_type; /* struct span, milliseconds */
extern const struct value_type check_host_type;   /* const char *, interned */
extern const struct value_type agent_send_type;   /* const char *, interned */
extern const struct value_type member_type;       /* const char *, interned */
extern const struct value_type path_type;         /* const char *, interned */
extern const struct value_type file_type;         /* the same */
