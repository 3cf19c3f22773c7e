#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *must_exist(void *memory)
{
    if (!memory) {
        /* Not through `stderr`, which may be a queue that needs memory. */
        dprintf(STDERR_FILENO, "out of memory\n");
        abort();
    }
    return memory;
}

void *must_calloc(size_t count, size_t size)
{
    return must_exist(calloc(count ?: 1, size));
}

void *must_resize(void *array, size_t count, size_t size)
{
    return must_exist(reallocarray(array, count ?: 1, size));
}

char *must_format(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return must_exist(length < 0 ? NULL : text);
}

void free_indirect(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}

void close_indirect(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
