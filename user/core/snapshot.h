/* Making views. */
#pragma once

#include "core/model.h"

/* Of every service, or of `only`. */
void snapshot_take(struct conductor *conductor, struct service *only, struct view *view);
/* Finding the backends' paths is most of a first view's cost. Where they are many, does it now. */
void snapshot_prepare(struct conductor *conductor);
