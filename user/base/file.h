/* Replacing a private file in one step, by way of PATH.new. Each returns 0 or -errno. */
#pragma once

#include <stddef.h>

/* Allocates disk space, so that replacing the file with up to `size` bytes cannot run out of it. */
int file_reserve(const char *path, size_t size);
/* Gives back room that was not used. */
void file_release(const char *path);
int file_replace(const char *path, const char *text);
