/* The lists of prefixes that can be replaced live. Their field is the service_config's pointer. */
#pragma once

#include "config/values.h"

extern const struct value_type priority_type;
extern const struct value_type accept_proxy_type;
/* These two serve `set`. A file's rules are gathered one by one, each with its file and line. */
extern const struct value_type allow_type;
extern const struct value_type deny_type;
