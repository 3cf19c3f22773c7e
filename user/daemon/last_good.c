#include "daemon/last_good.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "config/text.h"

/* Not realpath(): the file may be gone, or a link to it may have been moved on. */
static char *heading(const char *path)
{
    AUTO_FREE char *directory = path[0] == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *full = must_format("%s%s%s", directory ?: "", directory ? "/" : "", path);
    AUTO_FREE char *plain = text_ascii(full);

    return must_format("# The last good version of %s\n", plain);
}

char *last_good_text(const char *path, const struct config *config)
{
    AUTO_FREE char *first = heading(path);
    char *text;
    FILE *out = must_open_text(&text);

    fputs(first, out);
    config_print(config, out);
    fclose(out);
    return text;
}

void last_good_save(const struct instance *instance, const char *text)
{
    AUTO_FREE char *path = instance_file(instance, "last-good");

    /* First: an older copy may have higher limits, and its room may be all that there is. */
    unlink(path);

    int error = file_replace(path, text);

    if (error)
        log_failure(error, "a restart will depend on the file alone: cannot write %s", path);
}

static bool begins_with(const char *path, const char *text)
{
    size_t length = strlen(text);
    AUTO_FREE char *found = must_calloc(length + 1, 1);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);

    return fd >= 0 && read(fd, found, length) > 0 && strcmp(found, text) == 0;
}

struct config *last_good_load(const struct instance *instance, const char *path)
{
    AUTO_FREE char *copy = instance_file(instance, "last-good");
    AUTO_FREE char *first = heading(path);

    return begins_with(copy, first) ? config_load(copy, stderr) : NULL;
}
