/* The conductor's count of reserved places that are not in use. */
#pragma once

#include "core/model.h"

/* After any Reserve has changed. */
void reserves_publish(struct conductor *conductor);
/* A connection that opened or closed during that call leaves the count off by one. */
void reserves_mend(struct conductor *conductor);
