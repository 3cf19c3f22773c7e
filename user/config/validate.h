/* The checks that need the whole configuration. */
#pragma once

#include "config/draft.h"

void validate_draft(struct draft *draft, const struct config *config);
/* In advice.c: warns of what is valid, but probably not what was meant. */
void advise_draft(struct draft *draft, const struct config *config);
