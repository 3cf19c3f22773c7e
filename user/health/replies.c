#include "health/replies.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define AGENT_PERCENT_MAX 1000
#define HTTP_SWITCHING_PROTOCOLS 101
#define MAXCONN "maxconn:"

struct slice {
    const char *start;
    size_t size;
};

static bool is_word(struct slice slice, const char *word)
{
    return slice.size == strlen(word) && strncasecmp(slice.start, word, slice.size) == 0;
}

/* The size of what comes before the first of `marks`, or before a NUL. */
static size_t size_before(struct slice slice, const char *marks)
{
    size_t size = 0;

    while (size < slice.size && !strchr(marks, slice.start[size]))
        size++;
    return size;
}

/* Leaves `*number` alone unless the slice is all digits. */
static void read_number(struct slice digits, uint32_t most, uint32_t *number)
{
    uint64_t value = 0;

    for (size_t i = 0; i < digits.size; i++) {
        if (!isdigit((unsigned char)digits.start[i]))
            return;
        value = MIN(most, value * 10 + (uint64_t)(digits.start[i] - '0'));
    }
    if (digits.size)
        *number = (uint32_t)value;
}

static void apply_word(struct slice word, struct agent_advice *advice)
{
    size_t prefix = strlen(MAXCONN);

    if (is_word(word, "ready"))
        advice->mode = AGENT_READY;
    else if (is_word(word, "drain"))
        advice->mode = AGENT_DRAIN;
    else if (is_word(word, "maint"))
        advice->mode = AGENT_MAINT;
    else if (is_word(word, "up"))
        advice->down = false;
    else if (is_word(word, "down") || is_word(word, "fail") || is_word(word, "stopped"))
        advice->down = true;
    else if (is_word((struct slice){word.start, MIN(word.size, prefix)}, MAXCONN))
        read_number((struct slice){word.start + prefix, word.size - prefix}, UINT32_MAX,
                    &advice->maxconn);
    else if (word.size && word.start[word.size - 1] == '%')
        read_number((struct slice){word.start, word.size - 1}, AGENT_PERCENT_MAX, &advice->percent);
}

void agent_reply_apply(const char *line, size_t size, struct agent_advice *advice)
{
    size_t end = size_before((struct slice){line, size}, "#\r\n");

    for (size_t at = 0; at < end;) {
        struct slice word = {line + at, size_before((struct slice){line + at, end - at}, " \t,")};

        apply_word(word, advice);
        at += word.size + 1;
    }
}

int http_reply_status(const char *line, size_t size)
{
    static const char shape[] = "HTTP/0.0 000"; /* 0 stands for any digit */
    size_t length = strlen(shape);
    uint32_t status = 0;

    if (size < length || (size > length && !isspace((unsigned char)line[length])))
        return -1;
    for (size_t i = 0; i < length; i++)
        if (shape[i] == '0' ? !isdigit((unsigned char)line[i]) : line[i] != shape[i])
            return -1;
    read_number((struct slice){line + length - 3, 3}, UINT32_MAX, &status);
    return (int)status;
}

/* After 101 no other response follows. */
static bool is_interim(const struct reply *reply)
{
    int status = http_reply_status(reply->line, reply->size);

    return status / 100 == 1 && status != HTTP_SWITCHING_PROTOCOLS;
}

bool reply_add(struct reply *reply, bool http, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bool ends_line = bytes[i] == '\n' || (bytes[i] == '\r' && !http);

        if (!ends_line && bytes[i] != '\r' && reply->size < REPLY_MAX)
            reply->line[reply->size++] = bytes[i];
        if (!ends_line && (reply->in_interim || reply->size < REPLY_MAX))
            continue;
        if (!reply->in_interim && !(http && is_interim(reply)))
            return true;
        reply->in_interim = reply->size > 0;
        reply->size = 0;
    }
    return false;
}
